"""Catalogues and their items, over HTTP and from files."""

import json
import os
import signal
import subprocess

import pytest

from harness.processes import BIN, REDIS_ROLE, eventually, run
from propense.domain.errors import LogError
from propense.log.read.items import ItemTable
from tests.support.shelves import arms_of, products, put_items

CLEAN = "id,title,genres,price\nm1,Heat,Crime|Drama,9.5\nm2,Up,Comedy|Drama,1200\nm3,Her,Crime,\n"
ITEMS = [
    {"id": "m1", "features": {"title": "Heat", "genres": ["Crime", "Drama"], "price": 9.5}},
    {"id": "m2", "features": {"title": "Up", "genres": ["Comedy", "Drama"], "price": 1200}},
    {"id": "m3", "features": {"title": "Her", "genres": ["Crime"]}},
]


def read(tmp_path, text, encoding="utf-8", id_column="id"):
    (path := tmp_path / "items.csv").write_text(text, encoding)
    table = ItemTable([str(path)], id_column, ())
    table.check(lambda done: None)
    return list(table.items(lambda done: None))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace("9.5", "９．５"), "utf-8"),
        (CLEAN.replace("9.5", "$9.50").replace("1200", '"$1,200.00"'), "utf-8"),
        (CLEAN.replace(",", "\t"), "utf-8"),
        (CLEAN.replace(",", ";").replace("9.5", "9,5"), "utf-8"),
        ("Films of the week\n\n" + CLEAN.replace("\n", "\r\n\r\n").replace("id", "ID"), "utf-8"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == ITEMS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("id,", "sku,"), "--id"),
        (CLEAN + "m1,Other,Crime,1\n", "'m1' has come before"),
        (CLEAN.replace("9.5", "$9").replace("1200", "12 €"), "one currency"),
        (CLEAN.replace("9.5", "#DIV/0!"), "line 2.*spreadsheet's error"),
        (CLEAN + ",Nameless,Crime,1\n", "id"),
        ("id,available\nm1,perhaps\n", "true or false"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(LogError, match=cause):
        read(tmp_path, text)


def test_a_load_can_replace_what_was_there(service, name, tmp_path):
    put_items(service, name, [{"id": "old"}, {"id": "m1"}])
    (path := tmp_path / "items.csv").write_text(CLEAN)
    result = run(
        "propense", "catalogue", "load", name, path, "--replace", "--json", "--url", service.url
    )
    told = json.loads(result.stdout)
    assert (told["loaded"], told["deleted"], told["items"]) == (3, 1, 3)
    found = service.http.get(f"/catalogues/{name}/items/m1").json()
    assert found == ITEMS[0] | {"available": True}


def test_no_worker_shows_an_item_after_the_reply_that_took_it_off(service, name):
    put_items(service, name, items := products(each=2))
    service.put(name, catalogue=name)
    ids = {item["id"] for item in items}
    for number, item in enumerate(items[:6]):
        assert set(arms_of(service.choose(name, slots=len(ids)))) == ids
        if number % 2:
            service.http.delete(f"/catalogues/{name}/items/{item['id']}").raise_for_status()
        else:
            put_items(service, name, [item | {"available": False}])
        ids.remove(item["id"])
        for _ in range(4):  # A new connection may reach either worker.
            request = {"experiment": name, "slots": len(ids)}
            page = service.http.post("/choose", json=request, headers={"connection": "close"})
            assert set(arms_of(page.json())) == ids
    summary = service.http.get(f"/catalogues/{name}").json()
    assert (summary["items"], summary["available"]) == (9, 6)


def test_a_catalogue_lasts_while_an_experiment_shows_it(service, name):
    assert service.http.put(f"/experiments/{name}", json={"catalogue": name}).status_code == 404
    put_items(service, name, [{"id": "a/b ?"}])
    assert service.put(name, catalogue=name)["config"]["policy"]["type"] == "auto"
    assert service.choose(name)["arm"] == "a/b ?"
    assert service.http.delete(f"/catalogues/{name}").status_code == 409
    service.put(name, arms=["a"])
    assert service.http.delete(f"/catalogues/{name}").status_code == 204
    assert service.http.get(f"/catalogues/{name}").status_code == 404
    assert "catalogue" in service.refusal(name, filter={"price": 1})


def test_a_load_that_is_killed_with_its_redis_can_be_run_again(start_service, tmp_path):
    service, path = start_service(), tmp_path / "items.csv"
    path.write_text("id,price\n" + "".join(f"m{n},{n}\n" for n in range(12_000)))
    load = "catalogue", "load", "c", path, "--url", service.url
    with subprocess.Popen([BIN / "propense", *load]) as loading:
        eventually(lambda: service.http.get("/catalogues/c").is_success)
        os.kill(*service.children(REDIS_ROLE), signal.SIGKILL)
        loading.kill()
    eventually(lambda: service.http.get("/readyz").is_success)
    assert "c has 12,000" in run("propense", *load).stdout
    service.put("e", catalogue="c")
    ends = service.choose("e", slots=2, filter={"price": [0, 11_999]})
    assert set(arms_of(ends)) == {"m0", "m11999"}


def test_the_command_deletes_a_catalogue_only_when_sure(service, name):
    put_items(service, name, [{"id": "a"}])
    delete = "propense", "catalogue", "delete", name, "--url", service.url
    assert "--yes" in (refused := run(*delete)).stdout + refused.stderr
    assert name in run("propense", "catalogue", "list", "--url", service.url).stdout
    assert run(*delete, "--yes").returncode == 0
    assert service.http.get(f"/catalogues/{name}").status_code == 404

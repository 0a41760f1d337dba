"""The README's commands, the demo and the how-to pages, as a newcomer runs them."""

import re
import subprocess
import sys
import zipfile

import httpx
import pytest

from harness.processes import BIN, environment, run
from tests.support.docs import ROOT, examples, run_example

WHERE = "print(__import__('propense').__file__)"


def test_the_readmes_curl_lines_work(start_service):
    service = start_service("--config", ROOT / "examples" / "propense.toml")
    lines = re.findall(r"^curl .*", (ROOT / "README.md").read_text(), re.MULTILINE)
    for line in lines:
        command = line.replace("localhost:8000", service.url) + " --fail --silent --noproxy '*'"
        subprocess.run(command, shell=True, check=True, capture_output=True)
    assert sum(arm["reward_sum"] for arm in service.arms("headline").values()) == 1


def test_the_demo_runs_the_whole_loop():
    result = run("propense", "demo")
    assert result.returncode == 0, result.stderr
    for line in ("automatic promotion", "These matter: reader.follows", "uniform       0.2223"):
        assert line in result.stdout
    assert re.search(r"who follows sport: sport-", result.stdout), result.stdout
    assert re.search(r"buys oolong: oolong-(?s:.*)best sellers.*: better", result.stdout), (
        result.stdout
    )


def test_a_demo_that_is_terminated_leaves_nothing_running():
    command = [BIN / "propense", "demo"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment()) as demo:
        url = next(found[0] for line in demo.stdout if (found := re.search(r"http\S+", line)))
        demo.terminate()
    with pytest.raises(httpx.ConnectError):
        httpx.get(url, trust_env=False)


@pytest.mark.parametrize("source", ["a wheel", "a git URL"])
def test_the_how_tos_outside_the_checkout(source, wheel, start_service, tmp_path):
    if source == "a git URL" and not (ROOT / ".git").exists():
        pytest.skip("this is no git clone")
    wanted = wheel if source == "a wheel" else f"propense @ git+file://localhost{ROOT}"
    options = "--no-deps", "--no-build-isolation", "--no-compile", "--target", tmp_path / "site"
    assert (done := run("pip", "install", *options, wanted)).returncode == 0, done.stderr
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    service = start_service(**installed)
    assert "Propense" in service.http.get("/").text
    for page in sorted(ROOT.glob("docs/how-to/*.md")):
        [program] = examples(page, "python", service)
        said = run_example([sys.executable], f"{program}{WHERE}", service, **installed)
        assert said.splitlines()[-1].startswith(installed["PYTHONPATH"])
    assert all(one["decisions"] for one in service.http.get("/experiments").json()["experiments"])


def test_the_wheel_holds_every_source_file(wheel):
    shipped = set(zipfile.ZipFile(wheel).namelist())
    sources = {
        str(path.relative_to(ROOT / root))
        for root in ("service", "policies")
        for path in (ROOT / root).rglob("*.*")
        if "__pycache__" not in path.parts
    }
    assert sources
    assert sources <= shipped

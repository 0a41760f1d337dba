import json
import math
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from propense.cli.main import app
from propense.domain.errors import SetupError
from propense.studies.two_stage import compare
from propense.studies.two_stage.bandit_log import empty_log, floored_softmax, make_log, play
from propense.studies.two_stage.compare import Comparison, MeanInterval, SeedResult
from propense.studies.two_stage.metrics import Popularity, labelled_chunks, measure, ranking_metrics
from propense.studies.two_stage.multilabel import FEATURES_PER_ROW, read_multilabel, read_rows
from propense.studies.two_stage.plain_fits import random_pairs
from propense.studies.two_stage.protocol import PROTOCOLS
from propense.studies.two_stage.ratings import Ratings, read_ratings, simulated_task
from propense.studies.two_stage.task import Task
from propense.training.descent import Fitted, initial_weights
from propense.training.settings import PRESETS, Loss, Preset, TrainingSettings
from propense_policies.visits import Item

DAT = {
    "ratings.dat": "7::20::5::1\n3::20::3::2\n3::10::4::3\n",
    "users.dat": "3::F::25::4::02139\n7::M::1::10::94110\n",
    "movies.dat": "10::Café\x85 Nights (1994)::Drama|War\n20::Sea: Part 2, The (2001)::Comedy\n",
}
CSV = {
    "ratings.csv": "userId,movieId,rating,timestamp\n7,20,5.0,1\n3,20,3.0,2\n3,10,4.0,3\n",
    "movies.csv": 'movieId,title,genres\n10,Café (1994),Drama|War\n20,"Sea, The (2001)",Comedy\n',
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text, "latin-1" if name.endswith(".dat") else "utf-8")
    return folder


def test_multilabel_rows_may_lack_labels_or_features(tmp_path):
    files = {"train.txt": "3 4 3\r\n2,0 1:0.5 3:2\r\n 0:1\r\n\r\n", "test.txt": "1 4 3\n1\n\n"}
    task = read_multilabel(write(tmp_path, files))
    assert task.contexts == [{"1": 0.5, "3": 2}, {"0": 1}, {}, {}]
    assert [labels.tolist() for labels in task.relevant] == [[0, 2], [], [], [1]]
    assert (task.training_count, len(task.items)) == (3, 3)


def test_a_long_row_keeps_its_largest_features(tmp_path):
    write(tmp_path, {"rows": "1 99 1\n0 " + " ".join(f"{n}:{-n}" for n in range(99))})
    [features] = read_rows(tmp_path / "rows").features
    assert sorted(map(int, features)) == list(range(99 - FEATURES_PER_ROW, 99))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1 2:1\n", "line 1: expected `rows features labels`"),
        ("2 4 3\n0 1:1\n", "line 1: announces 2 rows, but 1"),
        ("1 4 3\n3 1:1\n", "line 2: label 3 is not among"),
        ("1 4 3\n0 4:1\n", "line 2: feature 4 is not among"),
        ("1 4 3\n0 1 2:1\n", "line 2: expected FEATURE:VALUE"),
        ("1 4 3\n0 1:nan\n", "line 2: expected a number"),
        ("1 4 3\n0 1:1 1:2\n", "line 2: feature 1 comes twice"),
    ],
)
def test_bad_multilabel_rows_are_named(tmp_path, text, message):
    with pytest.raises(SetupError, match=f"train.txt, {message}"):
        read_multilabel(write(tmp_path, {"train.txt": text}))


@pytest.mark.parametrize(
    ("files", "profile"), [(DAT, {"gender": "F", "age": "25", "occupation": "4"}), (CSV, {})]
)
def test_both_ratings_layouts(tmp_path, files, profile):
    ratings = read_ratings(write(tmp_path, files), 10)
    assert ratings.users[0] == {"user": "3", **profile}
    assert ratings.movies == [
        Item("10", {"decade": "1990s", "genre Drama": True, "genre War": True}),
        Item("20", {"decade": "2000s", "genre Comedy": True}),
    ]
    rows = np.column_stack([ratings.user_of, ratings.movie_of, ratings.stars])
    assert rows.tolist() == [[0, 0, 4], [0, 1, 3], [1, 1, 5]]
    assert [movie.id for movie in read_ratings(tmp_path, 1).movies] == ["20"]


@pytest.mark.parametrize(
    ("files", "name", "extra", "message"),
    [
        (DAT, "ratings.dat", "9::10::4::1", "line 4: user 9 is not in users.dat"),
        (DAT, "ratings.dat", "7,10,4,1", "line 4: expected 4 fields"),
        (DAT, "movies.dat", "10::Again::War", "line 3: id 10 comes twice"),
        (CSV, "ratings.csv", "7,30,4,1", "line 5: movie 30 is not in movies.csv"),
        (CSV, "ratings.csv", "7,10,8,1", "line 5: expected a number from 0.5 to 5"),
        (CSV, "ratings.csv", "7,20,4,1", "line 5: user 7 has already rated"),
        (CSV, "movies.csv", '30,"Open,War', "line 4: not CSV"),
    ],
)
def test_bad_ratings_are_named(tmp_path, files, name, extra, message):
    with pytest.raises(SetupError, match=f"{name}, {message}"):
        read_ratings(write(tmp_path, {**files, name: files[name] + extra}), 10)


def test_ranking_metrics():
    hits = np.array([[False, True, True, *[False] * 7, True], [True] * 11])
    found = ranking_metrics(hits, np.array([3, 20]))
    assert found["Precision@1"].tolist() == [0, 1]
    assert found["Precision@10"].tolist() == [0.2, 1]
    assert found["Recall@10"] == pytest.approx([2 / 3, 0.5])
    assert found["NDCG@10"] == pytest.approx([1.13093 / 2.13093, 1], abs=1e-5)


def one_user_task():
    items = [Item(str(n), {}) for n in range(5)]
    return Task("", items, [{"user": "a"}], [np.array([0, 2, 4])], training_count=1)


def test_the_ranker_reorders_only_the_unlogged_top_k():
    class Opposed:
        def as_generator(self, contexts):
            return -np.arange(5.0)[None]

        def as_ranker(self, contexts, places):
            return places.astype(float)

    task = one_user_task()
    log = replace(empty_log(task), context_of=np.array([0]), item=np.array([0]))
    found = measure(labelled_chunks(task, log, np.array([0])), Opposed(), Opposed(), set_size=2)
    assert [stages["Precision@1"] for stages in found.values()] == [0, 1]
    assert [stages["Recall@10"] for stages in found.values()] == [0.5, 0.5]


def test_logged_propensities_are_true():
    task, probabilities = one_user_task(), np.array([0.5, 0.2, 0.1, 0.1, 0.1])
    random = np.random.default_rng(0)
    log = play(task, empty_log(task), lambda _: probabilities[None], np.array([0]), 20_000, random)
    assert np.bincount(log.item) / len(log) == pytest.approx(probabilities, abs=0.01)
    assert (log.propensity == probabilities[log.item]).all()
    assert (log.reward == (log.item % 2 == 0)).all()


def test_popularity_counts_the_rewards_in_the_log_and_no_other_labels():
    item, reward = np.array([1, 1, 1, 2, 4, 4]), np.array([0.0, 0, 0, 1, 1, 1])
    log = replace(empty_log(one_user_task()), item=item, reward=reward)
    scores = Popularity(log).as_generator(log.contexts.take(np.array([0, 0])))
    assert scores.tolist() == [[0, 0, 1, 0, 2]] * 2


def two_tastes(training_count=60):
    """Of 60 contexts, the even ones like the first 10 of 40 items, and the odd ones the next 10."""
    contexts = [{"taste": str(n % 2), "user": str(n)} for n in range(60)]
    relevant = [np.arange(10) + 10 * (n % 2) for n in range(60)]
    return Task("", [Item(str(n), {}) for n in range(40)], contexts, relevant, training_count)


def test_the_papers_logger_learns_from_pairs_and_logs_distinct_items_with_no_floor():
    task, random = two_tastes(), np.random.default_rng(0)
    empty, users = empty_log(task), np.arange(60)
    pairs = random_pairs(task, empty, users[30:], 500, random)
    assert len(set(zip(pairs.context_of, pairs.item, strict=True))) == len(pairs) == 500
    assert pairs.context_of.min() == 30
    assert (pairs.reward == (pairs.item // 10 == pairs.context_of % 2)).all()

    protocol = replace(PROTOCOLS[Preset.PAPER], logger_epochs=3)
    settings = PRESETS[Preset.PAPER]
    weights, log = make_log(task, empty, users, protocol, settings, 5, random, lambda _: None)
    assert log.reward.mean() > 0.9
    assert len(set(zip(log.context_of, log.item, strict=True))) == len(log) == 300
    unfloored = floored_softmax(weights, empty, 0)(users)
    assert unfloored.min() < 0.1 / 40
    assert log.propensity == pytest.approx(unfloored[log.context_of, log.item], rel=1e-4)


@pytest.mark.parametrize(("training_count", "logged"), [(60, 60), (45, 30)])
def test_the_papers_epoch_is_picked_on_contexts_that_are_not_tested(
    monkeypatch, training_count, logged
):
    def untrained(examples):
        return initial_weights(examples.sizes(2, 2).ranker_shapes(), 0)

    def fit_generator_by(score, training, *_):
        assert len(training) == 5 * logged
        scores.append(score(untrained(training)))
        return Fitted(untrained(training), 0, 0)

    def noting_chunks(task, log, contexts, with_misses):
        labelled.append((log, contexts))
        return labelled_chunks(task, log, contexts, with_misses)

    scores, labelled = [], []
    monkeypatch.setattr(compare.metrics, "labelled_chunks", noting_chunks)
    monkeypatch.setattr(compare.bandit_log, "fit_to_pairs", lambda pairs, *_: untrained(pairs))
    monkeypatch.setattr(compare, "fit_plain_ranker", lambda rows, *_: untrained(rows))
    monkeypatch.setattr(compare, "fit_generator_by", fit_generator_by)
    task, paper = two_tastes(training_count), PROTOCOLS[Preset.PAPER]
    compare.compare_losses(
        task, TrainingSettings(), seeds=2, visits=5, progress=lambda _: None, protocol=paper
    )
    (log, validating), *tests = labelled
    assert len(tests) == 1  # The seeds share their log.
    assert len(validating) == training_count // 3
    assert {len(tested) for _, tested in tests} == {40 if logged == 60 else 15}
    assert not any(np.isin(tested, validating).any() for _, tested in tests)
    assert np.isin(validating, log.context_of).any() != task.has_test_contexts
    network = compare.CatalogueLogits(untrained(log), log.items)
    found = measure(labelled_chunks(task, log, validating, True), network, network, 30)
    assert scores == [found["Both stages"]["Precision@10"]] * 2 * len(Loss)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", (4, 6, 5, math.e, 256, 0.1, None)),
        ("--preset paper", (5, 20, 100, math.e, 128, 0, None)),
        (
            "--visits 4 --epochs 6 --sets 5 --temperature 1 --other-temperature 2 --preset paper",
            (4, 6, 5, 1, 128, 0, 2),
        ),
    ],
)
def test_options_outrank_the_preset(tmp_path, monkeypatch, options, expected):
    def spy(task, settings, *, visits, protocol, other_temperature, **_):
        trained = settings.epochs, settings.sets, settings.temperature, settings.batch_size
        found.append((visits, *trained, protocol.floor, other_temperature))
        raise SetupError("far enough")

    found = []
    monkeypatch.setattr(compare, "compare_losses", spy)
    write(tmp_path, {"train.txt": "1 1 1\n0\n", "test.txt": "1 1 1\n0\n"})
    CliRunner().invoke(app, ["two-stage", "multilabel", str(tmp_path), *options.split()])
    assert found == [expected]


def test_another_temperature_is_one_more_fit_on_the_same_log(monkeypatch):
    monkeypatch.setattr(compare, "_trial", lambda bench, seed, variants, progress: variants)
    monkeypatch.setattr(compare._Bench, "made", lambda *arguments: None)
    [variants] = compare.compare_losses(
        two_tastes(), TrainingSettings(), seeds=1, visits=1, progress=print, other_temperature=1
    ).trials
    assert list(variants) == [*Loss, "two-stage-ips, T=1"]
    assert variants["two-stage-ips, T=1"] == replace(variants["two-stage-ips"], temperature=1)


def test_intervals_are_students_and_differences_are_paired():
    assert MeanInterval.of([1, 2, 3, 4, 5]) == pytest.approx((3, 1.03676, 4.96324), abs=1e-5)
    trials = [
        SeedResult(seed, 1, 0, {}, {loss: {"s": {"m": seed + (loss == "ce")}} for loss in Loss})
        for seed in range(3)
    ]
    assert Comparison("", TrainingSettings(), trials).differences()["s"]["ce"]["m"] == (1, 1, 1)


def test_the_simulator_finds_the_movie_that_is_rated_4():
    user_of, movie_of = np.divmod(np.arange(300), 10)
    users, movies = [{"user": str(n)} for n in range(30)], [Item(str(n), {}) for n in range(10)]
    ratings = Ratings(users, movies, user_of, movie_of, np.where(movie_of == 6, 4, 3.5))
    task = simulated_task(ratings, TrainingSettings(epochs=1), lambda _: None)
    assert [relevant.tolist() for relevant in task.relevant] == [[6]] * 30


def test_multilabel_end_to_end(tmp_path):
    rows = "200 4 12\n" + "".join(f"{n % 4},{n % 4 + 4} {n % 4}:1\n" for n in range(200))
    write(tmp_path, {"train.txt": rows, "test.txt": rows})
    page = tmp_path / "page.html"
    options = ["--seeds", "2", "--epochs", "1", "--sets", "1", "--json", "--html", str(page)]
    result = CliRunner().invoke(app, ["two-stage", "multilabel", str(tmp_path), *options])
    assert result.exit_code == 0, result.output
    both = json.loads(result.stdout)["means"]["Both stages"]
    assert all(both[loss]["Precision@1"]["mean"] > 0.9 for loss in Loss)
    assert "two-stage-ips − ips" in page.read_text("utf-8")
    # Only a quarter of the rows share a label, so the generator alone needs the context.
    alone = json.loads(result.stdout)["means"]["Generator alone"]
    assert alone["popularity"]["Precision@1"]["mean"] == 0.25
    assert "popularity − ips" in page.read_text("utf-8")

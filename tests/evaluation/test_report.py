import math
import re
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib
import pytest

from propense.evaluation.results import (
    ArmFrequency,
    Audit,
    Checkpoint,
    Diagnostics,
    Estimate,
    Evaluation,
    PolicyResult,
    Segment,
    WeightBin,
)
from propense.report.evaluation import evaluation_page
from propense.report.formats import number, shorten
from propense.report.html import element
from propense.report.lifts import history_limits, lift_limits, settled_at

pytestmark = pytest.mark.filterwarnings("error")

ROWS = 262_144
MARKUP = "<img src=x onerror=alert(1)> $x^$"


class Page(HTMLParser):
    def __init__(self, evaluation):
        super().__init__()
        self.source = evaluation_page(evaluation)
        self.elements, self.text, self.drawn = [], {}, []
        self._section = None
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag == "section":
            self._section = dict(attrs)["id"]
            self.text[self._section] = ""

    def handle_data(self, data):
        if self._section:
            self.text[self._section] += data
        if self.lasttag == "text":
            self.drawn.append(data)

    def values(self, attribute):
        return [found[attribute] for _, found in self.elements if attribute in found]


def around(value, radius, kind="anytime-valid"):
    return Estimate(value, value - radius, value + radius, kind)


def verdict_of(lift):
    return "better" if lift.low > 0 else "worse" if lift.high < 0 else "undecided"


def candidate(policy, lift, *, noise=1.3, scale=1.0, kind="anytime-valid", **changes):
    def lift_after(rows):
        radius = min(noise / math.sqrt(rows), 1.0)
        return around(scale * (lift + 0.25 * radius * math.sin(rows)), scale * radius, kind)

    last = lift_after(ROWS)
    value, radius = 0.11 * scale + last.value, last.high - last.value
    estimates = {"ips": around(value, radius, kind)} | {
        key: around(value, radius / 2, "approximate") for key in ("snips", "clipped_ips", "dr")
    }
    checkpoints = [round(2 ** (step / 2)) for step in range(4, 37)]
    result = PolicyResult(
        policy,
        verdict_of(last),
        f"The interval of the lift makes it {verdict_of(last)}.",
        estimates["ips"],
        last,
        estimates,
        {"dm": "The log has no context to fit a model on."},
        Diagnostics(ess=61_234.5, mean_weight=0.998, max_weight=50.0, unsupported_mass=0.0),
        history=[Checkpoint(rows, lift_after(rows)) for rows in checkpoints],
        weights=[WeightBin(0, 0, 150_000)]
        + [WeightBin(2.0**k, 2.0 ** (k + 1), 60_000 // 5 ** abs(k)) for k in range(-2, 6)],
        segments=[
            Segment(
                "device", device, rows, 0.11 * scale, lift_after(rows), verdict_of(lift_after(rows))
            )
            for device, rows in (("phone", 200_000), ("desktop", 60_000), ("tablet", 2_144))
        ],
    )
    return replace(result, **changes)


def evaluation_of(*policies, **changes):
    arms = [ArmFrequency("red", 99_000, 91_000.4, False), ArmFrequency("blue", 902, 911.2, True)]
    evaluation = Evaluation(
        rows=ROWS,
        experiment="checkout",
        first_time="2025-03-01T00:00:04.120+00:00",
        last_time="2025-03-14T23:59:51+00:00",
        logged_value=0.11,
        reward_range=(0.0, 1.0),
        confidence=0.95,
        by="device",
        warnings=["Arm red was played more often than its probabilities allow. Check the logger."],
        audit=Audit(12, "disagree", arms, 0.02),
        policies=list(policies),
    )
    return replace(evaluation, **changes)


def unknowable(policy):
    nothing = Estimate(None, -math.inf, math.inf, "anytime-valid")
    diagnostics = Diagnostics(0.0, 0.0, 0.0, None)
    reason = "The log never played this arm."
    return PolicyResult(policy, "not_estimable", reason, nothing, nothing, {}, {}, diagnostics)


def typical():
    replay = {"replay": around(0.114, 0.006, "approximate")}
    return evaluation_of(
        candidate("always:blue", 0.012),
        candidate("uniform", -0.02),
        candidate("weights:red=0.7,blue=0.3", 0.001, more_rows_needed=1_400_000),
        candidate(
            "thompson", 0.004, noise=3, kind="approximate", rows_kept=41_210, estimates=replay
        ),
        unknowable("always:green"),
    )


@pytest.fixture(scope="module")
def page():
    return Page(typical())


def test_the_verdicts_come_first_and_the_audit_last(page):
    order = ["verdicts", "lifts", "history", "estimates", "breakdown", "weights", "audit"]
    assert list(page.text) == order


def test_the_verdicts_are_given_in_words(page):
    for expected in (
        "1 better, 1 worse, 2 undecided, 1 not estimable",
        "95% confidence for all candidates together",
        "2025-03-01 00:00 UTC",
        "The log never played this arm.",
        "1,400,000",
        "41,210",
        "1 warning.",
    ):
        assert expected in page.text["verdicts"]
    assert "#audit" in page.values("href")
    assert "DM omitted for candidates 1, 2, 3, 4: The log has no context" in page.text["estimates"]


def test_nothing_external_is_referenced(page):
    assert not {tag for tag, _ in page.elements} & {"script", "link", "img", "image", "iframe"}
    assert not re.search(r"://|@import|url\((?!#)", page.source)
    assert not page.values("src")


def test_ids_are_unique_and_every_reference_finds_one(page):
    ids = page.values("id")
    assert len(ids) == len(set(ids))
    references = page.values("href") + re.findall(r"url\((.*?)\)", page.source)
    assert set(references) <= {f"#{target}" for target in ids}


def test_approximate_intervals_are_labelled_wherever_they_appear():
    exact, approximate = (
        Page(evaluation_of(candidate("uniform", 0.01, kind=kind))).text
        for kind in ("anytime-valid", "approximate")
    )
    for section in ("verdicts", "lifts", "history", "estimates", "breakdown"):
        assert approximate[section].count("approximate") > exact[section].count("approximate")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (MARKUP, MARKUP),
        ('"></svg>&lt;', '"></svg>&lt;'),
        ("赤\0\ud800\u202e", r"赤\x00\ud800\u202e"),
    ],
    ids=["markup", "quotes", "unprintable"],
)
def test_text_from_the_log_stays_text(text, shown, capfd, caplog):
    segments = [Segment(text, text, 10, 0.1, around(0.0, 0.1), "undecided")]
    result = candidate(text, 0.01, reason=text, omitted={text: text}, segments=segments)
    audit = Audit(0, "agree", [ArmFrequency(text, 1, 1.0, True)], 0.5)
    fields = dict.fromkeys(("experiment", "by", "first_time"), text)
    page = Page(evaluation_of(result, warnings=[text], audit=audit, **fields))
    assert all(shown in section for section in page.text.values())
    assert f"1. {shown}" in page.drawn
    assert not page.values("src")
    assert not page.values("onerror")
    page.source.encode()
    assert capfd.readouterr().err == caplog.text == ""


def test_markup_that_was_formatted_into_a_string_is_escaped_again():
    assert element("p", f"{element('b', 'x')}!") == "<p>&lt;b&gt;x&lt;/b&gt;!</p>"


def test_the_page_neither_depends_on_nor_changes_the_settings_of_matplotlib():
    evaluation = evaluation_of(candidate("uniform", 0.01))
    expected = evaluation_page(evaluation)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        before = matplotlib.rcParams.copy()
        assert evaluation_page(evaluation) == expected
        assert dict.items(matplotlib.rcParams) == dict.items(before)


def test_a_log_with_nothing_optional():
    absent = dict.fromkeys(("experiment", "first_time", "last_time", "by"))
    audit = Audit(None, "unchecked", [], 1.0)
    page = Page(evaluation_of(unknowable("always:green"), warnings=[], audit=audit, **absent))
    assert "breakdown" not in page.text
    assert "#audit" not in page.values("href")
    assert not re.search(r"\b(None|nan|inf)\b", page.source)


@pytest.mark.parametrize(
    "result",
    [
        candidate("tiny", 0.01, scale=1e-30),
        candidate("huge", 0.01, scale=1e30),
        candidate("logged", 0.0, noise=0.0, weights=[WeightBin(1, 2, ROWS)]),
        candidate("one row", 0.0, history=[Checkpoint(1, unknowable("").lift)]),
        candidate("never agrees", 0.0, weights=[WeightBin(0, 0, ROWS)]),
        candidate("open", 0.0, weights=[WeightBin(0, 2**-40, 1), WeightBin(2**60, math.inf, 1)]),
    ],
    ids=lambda result: result.policy,
)
@pytest.mark.slow
def test_extreme_results_are_drawn(result):
    page = Page(evaluation_of(result))
    assert len(page.values("viewbox")) == 4
    assert not re.search(r"\b(None|nan|inf)\b", page.source)


def test_the_history_is_scaled_to_the_late_rows():
    result = candidate("always:blue", 0.012)
    bottom, top = history_limits(result)
    assert -0.03 < bottom < 0 < result.lift.high < top < 0.03


def test_a_band_that_returned_to_zero_had_not_settled():
    history = [Checkpoint(10**k, around(0.1, r)) for k, r in enumerate((0.05, 0.2, 0.05, 0.01))]
    assert settled_at(candidate("a", 0.1, history=history)).rows == 100
    assert settled_at(candidate("a", 0.1, history=history, verdict="not_estimable")) is None


def test_one_wide_interval_does_not_flatten_the_others():
    vague = replace(candidate("vague", 0.0), lift=around(0.0, 1.0))
    left, right = lift_limits([candidate("a", 0.01), candidate("b", -0.01), vague])
    assert -0.02 < left < -0.01 < 0.01 < right < 0.02


@pytest.mark.parametrize(
    ("value", "within", "expected"),
    [
        (0.012345, 0.001, "0.0123"),
        (0.00002, 0.01, "0.00002"),
        (1_000_000.123, 0.1, "1,000,000.12"),
        (-2.5e-12, 0, "−2.5e−12"),
        (1e30, 0, "1e30"),
        (100.0, 0, "100"),
        (None, 0, "n/a"),
    ],
)
def test_numbers_keep_the_digits_that_matter(value, within, expected):
    assert number(value, within=within) == expected


def test_long_names_keep_both_ends():
    assert shorten("weights:" + "x" * 500 + "=0.3", 12) == "weight…x=0.3"
    assert shorten("赤" * 20, 9) == "赤赤…赤赤"

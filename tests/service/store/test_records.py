"""A decision's records in Redis and its row in the log, which are derived from its definition."""

import re
import struct
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_core import to_json

from propense.domain.decision import Decision, JsonText, Offer, Outcome, Unlogged, field_types
from propense.log import events
from propense.log.format import SCHEMA, to_table
from propense.store.decisions import records

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)

TOKEN = (1_800_000_000_000_000).to_bytes(8) + bytes(12)
ids = st.text(min_size=1, max_size=256)
chances = st.floats(0, 1)
documents = st.dictionaries(ids, st.text() | st.floats(-1e9, 1e9) | st.booleans(), max_size=3)
any_decision = st.builds(
    Decision,
    experiment=st.just("e"),
    token=st.just(TOKEN),
    version=st.sampled_from([1, 2, 258, 10**9]),
    propensity=chances,
    champion_propensity=st.none() | chances,
    challenger_propensity=st.none() | chances,
    reward_low=st.floats(-1e12, 0),
    reward_high=st.floats(1, 1e12),
    default_reward=chances,
    window_us=st.integers(10**6, 10**12),
    arm=ids,
    offer=st.binary(min_size=13, max_size=13),
    probabilities=st.lists(chances, min_size=1).map(lambda p: struct.pack(f"<{len(p)}d", *p)),
    context=documents.map(to_json),
    key=st.none() | ids,
    features=st.none() | documents.map(to_json),
    **{name: st.just(Decision._field_defaults[name]) for name in Decision._fields[16:]},
)
PLAIN = Offer(["a", "b\n"], b'{"a":{"x":1}}', "ucb", b'{"c":0.5}', 0.0)
OFFERS = [
    PLAIN,
    PLAIN._replace(model="m", catalogue="c", other_probability=0.0),
    PLAIN._replace(challenger=b'{"type":"uniform"}', challenger_model="n", challenger_share=0.0),
]


@seeded
@given(decision=any_decision, contested=st.none() | st.tuples(chances, chances))
def test_a_decision_comes_back_whole(decision, contested):
    champion, challenger = contested or (None, None)
    decision = decision._replace(champion_propensity=champion, challenger_propensity=challenger)
    record = records.pack_decisions([decision])
    assert (record[0], records.unpack_decisions("e", TOKEN, record)) == (2, [decision])


@seeded
@given(decisions=st.lists(any_decision, min_size=2, max_size=4), unit=ids, slot=ids)
def test_a_page_comes_back_whole_with_what_its_slots_share(decisions, unit, slot):
    terms = {"source": "holdout", "aggregation": "max", "clips": True, "deferred": True}
    page = [one._replace(slot=f"{slot}{n}", **terms) for n, one in enumerate(decisions)]
    page[0] = page[0]._replace(unit=unit, sticky=b"\n" * 12, slot_features=b'{"a":1}')
    shared = {"context": page[0].context, "key": page[0].key, "unit": unit}
    found = records.unpack_decisions("e", TOKEN, records.pack_decisions(page))
    assert found == [one._replace(**shared) for one in page]


@pytest.mark.parametrize("offer", OFFERS)
def test_an_offer_comes_back_whole(offer):
    assert records.unpack_offer(records.pack_offer(offer).record) == offer


def test_records_outlive_the_adding_of_a_field():
    class Before(NamedTuple):
        key: str | None = None

    class After(NamedTuple):
        key: str | None = None
        shown: bool = True
        notes: Unlogged[JsonText | None] = None

    before, after = (records._Lines(kind, "key") for kind in (Before, After))
    assert After(*after.unpack(before.pack(Before("k")))) == After("k")
    full = After(None, False, b'{"a":"\\n"}')
    assert After(*after.unpack(after.pack(full))) == full
    assert field_types(After, logged_only=True) == {"key": str, "shown": bool}


@seeded
@given(decision=any_decision, offer=st.sampled_from(OFFERS))
def test_a_row_has_the_decisions_values(decision, offer):
    offers = {b"another": PLAIN._replace(arms=["x"]), decision.offer: offer}
    table = to_table([decision], [Outcome(0.5, rewarded=False)], offers)
    [row] = table.cast(SCHEMA).to_pylist()
    assert (row["arm"], row["key"], row["arms"]) == (decision.arm, decision.key, offer.arms)
    assert (row["context"].encode(), row["model"]) == (decision.context, offer.model)
    assert struct.pack(f"<{len(row['probabilities'])}d", *row["probabilities"]) == (
        decision.probabilities
    )
    assert (row["closed_at"] - row["timestamp"]).total_seconds() == decision.window_us / 1e6
    assert (row["reward"], row["rewarded"]) == (0.5, False)


def test_the_manual_describes_every_column():
    manual = (Path(__file__).parents[3] / "docs" / "log-format.md").read_text()
    cells = re.findall(r"^\| (`.*?) \|", manual, re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(cells))) == {*SCHEMA.names, *events.SCHEMA.names}

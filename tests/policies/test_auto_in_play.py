"""`auto` on its own traffic: text, drift, small effects and outliers."""

import numpy as np
import pytest

from propense_policies import POLICIES, stored
from propense_policies.agent import LearningAgent
from propense_policies.features.words import words_of
from propense_policies.state.forgetting import Forgetting
from propense_policies.state.refitted import Refitted
from propense_policies.visits import Feedback, Item, VisitBatch
from tests.support.learning import teach

pytestmark = pytest.mark.filterwarnings("error")
ROUND = 100
ARMS = [Item("a", {}), Item("b", {})]


def clicks(random, rates, start):
    return 1.0 * (random.random(len(rates)) < rates)


def play(visit, count, seed=0, pay=clicks):
    """The last quarter's mean rate, and the state. A visit is a context and each arm's rate."""
    random, agent = np.random.default_rng(seed), LearningAgent.new(POLICIES["auto"](), 0.05)
    earned, each = [], np.arange(ROUND)
    for start in range(0, count, ROUND):
        contexts, rates = zip(*(visit(random, start + n) for n in range(ROUND)), strict=True)
        items = [Item(str(arm), {}) for arm in range(len(rates[0]))]
        arms = agent.draw(VisitBatch.among(items, contexts), random)
        rewards = pay(random, rates := np.array(rates)[each, arms], start)
        agent.learn(Feedback(contexts, each, items, arms, np.ones(ROUND), rewards, rewards**2), 0)
        earned += rates.tolist()
    return np.mean(earned[-count // 4 :]), agent.state


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Where's my CARD, my card?", "where s my card"),
        ("我的卡 ATM", "atm 我的 的卡"),
        ("मेरा कार्ड", "मेरा कार्ड"),
        ("first " + "x " * 30_000 + "last", "first x last"),
    ],
    ids=range(4),
)
def test_words(text, words):
    assert words_of(text) == tuple(words.split())


@pytest.mark.parametrize(
    ("topics", "filler", "space"),
    [
        (["refund", "password"], [f"word{n}" for n in range(200)], " "),
        (["退款", "密码"], [chr(0x4E00 + n) for n in range(200)], ""),
    ],
    ids=["with spaces", "without"],
)
def test_one_word_of_a_message_decides(topics, filler, space):
    def visit(random, number):
        topic, words = random.integers(2), random.choice(filler, 8).tolist()
        words.insert(random.integers(8), topics[topic])
        return {"message": space.join(words)}, np.where(np.arange(2) == topic, 0.6, 0.1)

    earned, state = play(visit, 2000)
    assert earned > 0.55
    found = state.explain()
    assert (found.context_fields, found.fields_that_do_not_matter) == (["message"], [])


def test_the_words_of_a_title_carry_over_to_a_new_arm():
    random = np.random.default_rng(0)
    titles = [f"{('Free', 'Paid')[n % 2]} offer number{n}" for n in range(200)]
    rows = [
        ({}, Item(str(n), {"title": titles[n]}), random.random() < (0.5, 0.1)[n % 2])
        for n in random.integers(200, size=1500).tolist()
    ]
    new = [Item("x", {"title": "Paid delivery"}), Item("y", {"title": "free delivery"})]
    [[paid, free]] = teach(Refitted(), rows, 1500).means(VisitBatch.among(new, [{}]))
    assert free > paid + 0.2


def test_erasure_reaches_a_word():
    state, random, each = Refitted(), np.random.default_rng(0), np.arange(600)
    contexts = [{"message": f"about topic{n % 2} {n}" + " Zanzibar" * (n < 5)} for n in range(600)]
    arms, units = random.integers(2, size=600), 1 + (each < 5)
    rewards = 1.0 * (arms == each % 2)
    state.learn(Feedback(contexts, each, ARMS, arms, np.ones(600), rewards, rewards, units=units))
    assert b"zanzibar" in stored.pack(state.model)
    assert state.holds_any(state.examples.erase([2], before_s=0))
    assert b"zanzibar" not in stored.pack(state.fit_anew()())
    assert "zanzibar" not in repr(state.examples.words).lower()


def test_it_follows_a_change_of_the_best_arm_with_no_half_life():
    def visit(random, number):
        return {"day": f"d{number // 50}"}, [0.6 if number < 3000 else 0.1, 0.3]

    assert play(visit, 6000)[0] > 0.24  # Staying with the first arm would earn 0.1.


def test_a_half_life_that_is_set_rules():
    each, contexts = np.arange(2000), [{}]
    rewards = 1.0 * (np.random.default_rng(0).random(2000) < np.where(each < 1500, 0.7, 0.1))
    feedback = Feedback(contexts, 0 * each, ARMS, each % 2, np.ones(2000), rewards, rewards, each)
    means = []
    for half_life_s in (None, 1e9):
        (state := Refitted(forgetting=Forgetting(half_life_s))).learn(feedback, 2000)
        means.append(state.means(VisitBatch.among(ARMS, contexts)).mean())
    assert means == pytest.approx([0.1, 0.55], abs=4 * 0.3 / 100**0.5)


@pytest.mark.slow
def test_an_arm_is_found_in_the_one_segment_where_it_is_best():
    def visit(random, number):
        segment, rates = random.integers(19), np.r_[np.full(19, 0.02), 0.2]
        rates[segment] = 0.4
        return {"segment": f"s{segment}"}, rates

    earned, state = play(visit, 20_000)
    assert earned > 0.3
    assert "segment" not in state.explain().fields_that_do_not_matter


def test_clutter_takes_the_weight_from_the_model_that_reads_every_field():
    def visit(random, number):
        return {f"f{n}": f"v{random.integers(100)}" for n in range(4)}, [0.3, 0.2]

    earned, state = play(visit, 6000)
    assert earned > 0.28
    assert state.explain().kind == "blocks"


def test_one_huge_reward_undoes_nothing():
    def pay(random, rates, start):
        rewards = rates + random.uniform(-25, 25, ROUND)
        rewards[rates.argmin()] += 1e6 * (start == 1000)
        return rewards

    assert play(lambda random, number: ({}, [45, 50, 55]), 3000, pay=pay)[0] > 54


def test_a_jackpot_that_recurs_counts_in_full():
    rows = [({}, ARMS[n % 2], 1 if n % 2 else 1000 * (n % 200 == 0)) for n in range(2000)]
    state = teach(Refitted(reward_range=(0, 1000)), rows, 2000)
    assert state.means(VisitBatch.among(ARMS, [{}])).argmax() == 0


def test_a_full_fit_that_must_wait_is_made_later_without_further_news():
    rows = [({"x": n % 4 < 2}, ARMS[n % 2], (n % 4 < 2) == n % 2) for n in range(1000)]
    state = teach(Refitted(), rows[:200])
    state.fit = state.next_fit()()
    state.fit = teach(state, rows[200:]).next_fit(may_be_full=False)()
    assert (state.explain().examples, state.next_fit(may_be_full=False)) == (200, None)
    state.fit = state.next_fit()()
    assert (state.explain().examples, state.next_fit()) == (1000, None)

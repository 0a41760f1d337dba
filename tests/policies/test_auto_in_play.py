"""`auto` on its own traffic: text, drift, small effects and outliers."""

import numpy as np
import pytest

from propense_policies import POLICIES, stored
from propense_policies.agent import LearningAgent
from propense_policies.features.words import words_of
from propense_policies.reward_models.blocks.candidates import Candidates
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


def test_a_query_is_matched_to_a_title_by_words_that_it_has_never_seen():
    random, rows = np.random.default_rng(0), []
    for n in range(1500):
        asked, other = random.choice(300, 2, replace=False)
        about = asked if n % 2 else other
        arm = Item(str(n), {"title": f"the best thing{about} of the year"})
        rows.append(({"query": f"buy thing{asked}"}, arm, random.random() < (0.1, 0.5)[n % 2]))
    new = [Item(word, {"title": f"the best {word} of the year"}) for word in ("kettle", "sofa")]
    state = teach(Refitted(), rows, 1500)
    means = state.means(VisitBatch.among(new, [{"query": "buy sofa"}, {"query": "Buy KETTLE"}]))
    assert means[[0, 1], [1, 0]].min() > means.diagonal().max() + 0.2
    assert state.explain().fields_that_matter == ["query", "arm.title"]


def test_a_text_that_says_nothing_is_not_said_to_matter():
    def visit(random, number):
        return {"prompt": " ".join(f"w{n}" for n in random.zipf(1.3, 20))}, [0.6, 0.5]

    assert play(visit, 3000)[1].explain().fields_that_matter == []


def test_it_follows_a_change_in_who_likes_what():
    def visit(random, number):
        best = ((segment := random.integers(4)) + (number >= 4000)) % 2
        return {"segment": f"s{segment}"}, np.where(np.arange(2) == best, 0.5, 0.2)

    assert play(visit, 6400)[0] > 0.45  # The floor allows 0.49, and the old rule earns 0.21.


@pytest.mark.slow
def test_an_arm_that_is_best_only_where_two_numbers_are_in_their_middle_bands():
    def visit(random, number):
        x, y = random.random(2).tolist()
        return {"x": x, "y": y}, [0.3, 0.6 if 0.3 < x < 0.7 and 0.35 < y < 0.75 else 0.1]

    assert play(visit, 8000)[0] > 0.325  # One arm earns 0.3, and the best for each 0.348.


@pytest.mark.slow
def test_a_smooth_function_of_many_numbers_gives_the_kernel_its_weight():
    centres = np.random.default_rng(1).normal(size=(24, 6))

    def visit(random, number):
        point = centres[nearest := random.integers(24)] + 0.3 * random.normal(size=6)
        return {f"x{n}": x for n, x in enumerate(point.tolist())}, np.arange(4) == nearest % 4

    earned, state = play(visit, 2000)
    assert (earned > 0.85, state.explain().kind) == (True, "kernel")
    landmarks = state.model.members[3].ids
    state.examples.units[state.examples.place_of[landmarks[0]]] = 7
    state.drop_values(state.examples.erase([7], before_s=0))
    assert state.fit.model.members[3] is None
    assert state.next_fit().is_full


def test_a_wide_context_and_wide_arms_are_crossed_within_a_budget():
    random = np.random.default_rng(0)

    def wide():
        return {f"f{n}": random.random() for n in range(300)}

    arms = [Item(str(n), wide()) for n in range(30)]
    data = teach(Refitted(), [(wide(), arms[n % 30], n % 3 == 0) for n in range(60)], 60)._data
    assert len(Candidates.of(data(np.ones(60), np.ones(60), 0)).of_fields([])) < 7000  # of 800,000


def test_erasure_reaches_a_word():
    state, random, each = Refitted(), np.random.default_rng(0), np.arange(600)
    contexts = [{"message": f"about topic{n % 2} {n}" + " Zanzibar" * (n < 5)} for n in range(600)]
    arms, units = random.integers(2, size=600), 1 + (each < 5)
    rewards = 1.0 * (arms == each % 2)
    state.learn(Feedback(contexts, each, ARMS, arms, np.ones(600), rewards, rewards, units=units))
    assert b"zanzibar" in stored.pack(state.model)
    state.drop_values(state.examples.erase([2], before_s=0))
    assert b"zanzibar" not in stored.pack(state.fit) + stored.pack(state.next_fit()())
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

"""An agent's probabilities in a log with slots, where it fills each page as the service would."""

import numpy as np

from propense.evaluation.pipeline.block import Block
from propense_policies.agent import Agent, LearningAgent
from propense_policies.arrays import NO_ARM, Floats, Ints, in_use, over_arms
from propense_policies.slots import even_share, fill

_RANKINGS = 32  # for each page
_RANKINGS_IF_ALIKE = 1024  # where all pages have the same probabilities
_VALUES_AT_ONCE = 1_000_000
_NO_ROW = -1


def probabilities_in_slots(
    agent: Agent, floor: float, block: Block, random: np.random.Generator
) -> Floats:
    """The agent's probability of each arm in each row's slot.

    They are counted on a sample of rankings, which does not depend on what was logged.
    """
    assert block.slot is not None
    result = np.zeros((len(block), block.arms.shape[1]))
    is_free = block.slot.astype(bool) & ~block.is_pinned
    if len(others := np.flatnonzero(~is_free)):
        result[others] = agent.probabilities(block.visits.take(others))
    if not len(rows := np.flatnonzero(is_free)):
        return result
    pages, page_of, ranks = _pages(block, rows)
    count = _RANKINGS
    is_blind = isinstance(agent, LearningAgent) and not agent.state.uses_context
    if is_blind and len(block.visits.candidates) == 1:
        pages, page_of = np.full((1, pages.shape[1]), rows[0]), np.zeros_like(page_of)
        count = max(min(_RANKINGS_IF_ALIKE, _VALUES_AT_ONCE // result[0].size // pages.size), count)
    result[rows] = _filled(agent, floor, block, pages, count, random)[page_of, ranks]
    return result


def _pages(block: Block, rows: Ints) -> tuple[Ints, Ints, Ints]:
    """Each page's rows from the top down, and the page and the rank of each of `rows`.

    Where the log does not say which rows shared a page, a row stands in for those above it.
    """
    if block.decision is None:
        ranks = np.zeros_like(rows) if block.rank is None else block.rank[rows]
        is_above = np.arange(ranks.max() + 1) <= ranks[:, None]
        return np.where(is_above, rows[:, None], _NO_ROW), np.arange(len(rows)), ranks
    _, firsts, page_of = np.unique(block.decision[rows], return_index=True, return_inverse=True)
    ranks = np.arange(len(rows)) - firsts[page_of]
    pages = np.full((len(firsts), ranks.max() + 1), _NO_ROW)
    pages[page_of, ranks] = rows
    return pages, page_of, ranks


def _filled(
    agent: Agent, floor: float, block: Block, pages: Ints, count: int, random: np.random.Generator
) -> Floats:
    """Each candidate's probability, as (pages, slots, candidates)."""
    is_row = pages != _NO_ROW
    rows = pages[is_row]
    arms = np.broadcast_to(block.arms, (len(block), block.arms.shape[1]))[rows]
    # A page's slots may list different arms, so they are filled in columns that all share.
    used, columns = in_use(arms, len(block.codes.items))
    if pages.size * count * len(used) > _VALUES_AT_ONCE and len(pages) > 1:
        halves = np.array_split(pages, 2)
        return np.vstack([_filled(agent, floor, block, half, count, random) for half in halves])

    cells = *(place[:, None] for place in np.nonzero(is_row)), columns
    priorities = np.full((*pages.shape, len(used) + 1, count), -np.inf)  # the last is NO_ARM's
    priorities[cells] = agent.priorities(block.visits.take(rows), count, random).swapaxes(1, 2)
    picks = fill(priorities.swapaxes(2, 3), random).swapaxes(1, 2)
    own, even = np.zeros((2, *priorities.shape[:3]))
    np.add.at(own, (*np.indices(picks.shape)[:2], picks), 1 / count)
    even[cells] = (arms != NO_ARM) / over_arms(1.0 * (arms != NO_ARM))
    # Where earlier slots took all of a slot's arms, the service would have moved one of them.
    own += own[..., NO_ARM, None] * even
    own[..., NO_ARM] = 0.0
    share = even_share(own, even, floor)
    found = np.zeros((*pages.shape, arms.shape[1]))
    found[is_row] = ((1 - share) * own + share * even)[cells]
    return found

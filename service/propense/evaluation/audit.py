"""Checks of the log itself, and warnings that say what each finding means and what to do."""

import math
from collections.abc import Iterable, Iterator
from itertools import permutations
from typing import Literal

import numpy as np

from propense.evaluation.block import Block
from propense.evaluation.periods import FALSE_ALARM, ROUNDING, PeriodCheck
from propense.evaluation.results import ArmFrequency, Audit, PolicyResult
from propense.evaluation.stream import Log
from propense.evaluation.weights import MAX_UNSUPPORTED
from propense.log.selection import describe_left_out, describe_skipped

_MAX_DUPLICATE_SHARE = 0.01
_ARMS_SHOWN = 20
_LOW_ESS = 100
_DAYS_US = (32_874e6, 73_051e6)  # the day numbers of 1990 and 2100, read as seconds


class LogChecks:
    """The mean reward, and each arm's plays against its logged probabilities."""

    def __init__(self, log: Log) -> None:
        self._log = log
        # In a log that was sorted by its outcomes, no stretch is a fair sample.
        self._periods = None if log.survey.sorted_by() else PeriodCheck(log.rows)
        # By arm code: plays, and the mean and variance of that count. Padding adds only zeros.
        self._sums = np.zeros((3, 1))
        self._checked = False
        self._reward = self._rows = 0.0
        self._seen = self.decisions = 0

    @property
    def logged_value(self) -> float:
        return self._reward / self._rows * (self._seen / self.decisions)

    def watch(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            self._reward += block.total(block.raw_reward)
            self._rows += block.total(1.0)
            self._seen += len(block)
            self.decisions += block.decisions
            self._count_plays(block)
            if self._periods:
                self._periods.add(block)
            yield block

    def _count_plays(self, block: Block) -> None:
        if block.logged is None:
            return
        self._checked = True
        size = len(block.codes.items) + 1
        if (added := size - self._sums.shape[1]) > 0:
            self._sums = np.pad(self._sums, ((0, 0), (0, added)))
        means, squares = block.logged, None
        if len(block.arms) == 1:
            means, squares = np.ones(len(block)) @ means, np.einsum("ij,ij->j", means, means)
        variances = means - (means**2 if squares is None else squares)
        arms = block.arms.ravel() % size
        self._sums[0] += np.bincount(block.at_logged_arm(block.arms), minlength=size)
        self._sums[1] += np.bincount(arms, means.ravel(), size)
        self._sums[2] += np.bincount(arms, variances.ravel().clip(0), size)

    def audit(self) -> Audit:
        log, (played, expected, variance) = self._log, self._sums
        # Bernstein's bound for martingales, shared among the arms.
        log_term = math.log(2 * len(played) / FALSE_ALARM)
        tolerance = np.sqrt(2 * variance * log_term) + 2 * log_term / 3 + ROUNDING * expected
        agrees = np.abs(played - expected) <= tolerance
        arms = [
            ArmFrequency(log.codes.items[c].id, int(played[c]), expected.item(c), agrees.item(c))
            for c in np.lexsort((-expected, agrees))[:_ARMS_SHOWN].tolist()
            if expected[c] > 0
        ]
        finding: Literal["agree", "disagree"] = "agree" if agrees.all() else "disagree"
        return Audit(
            log.duplicate_ids,
            finding if self._checked else "unchecked",
            arms,
            log.survey.min_propensity,
            self._periods.worst(log.codes) if self._periods else None,
        )


def obstacle_in(audit: Audit, decisions: int) -> str | None:
    """A fault of the log that no verdict could survive."""
    if audit.frequencies == "disagree":
        return "The log's probabilities disagree with the arms that it played; see the audit."
    if period := audit.faulty_period:
        return f"The log's propensities were not the real ones in {period.span()}; see the audit."
    if (audit.duplicate_ids or 0) > _MAX_DUPLICATE_SHARE * decisions:
        return "Many rows are duplicates, which would pass for fresh evidence; see the audit."
    return None


def log_warnings(log: Log, audit: Audit) -> list[str]:
    survey, warnings = log.survey, []
    if audit.duplicate_ids:
        warnings.append(
            f"{audit.duplicate_ids:,} rows have a duplicate decision_id. A decision that is "
            "counted twice makes the intervals too narrow. Look for files that were copied or "
            "overlap, and keep one row for each decision."
            + (" The rows of a decision's slots must lie together." if survey.slots else "")
        )
    if audit.frequencies == "disagree":
        worst = audit.arms[0]
        warnings.append(
            f"The arms' frequencies disagree with the logged probabilities: {worst.arm!r} was "
            f"played {worst.played:,} times where {worst.expected:,.0f} were expected. Either the "
            "propensities are not the real ones, or rows are missing (such as those without a "
            "reward). Every estimate is biased until that is mended."
        )
    if period := audit.faulty_period:
        warnings.append(
            f"In {period.span()}, {period.arm!r} was played in {period.played:,} of "
            f"{period.decisions:,} decisions, which is more than its propensities allow. The split "
            "was not as logged, rows are missing or out of order, or arms were drawn once for each "
            "user. Mend the log, or leave that period out with --since or --until."
        )
    if twins := list(log.spellings.twins.values())[:_ARMS_SHOWN]:
        pairs = ", and both ".join(f"{first!r} and {second!r}" for first, second in twins)
        warnings.append(
            f"The log has both {pairs}, which count as different arms. If they are the same arm, "
            "spell them alike."
        )
    # An event that is marked to be skipped is no surprise.
    if skipped := describe_skipped({**log.skipped, "skip_learn": 0}):
        warning = f"Part of the log was skipped ({skipped})."
        if log.skipped.get("later_slot"):
            warning += " The results are for the first slot alone."
        warnings.append(warning)
    if not log.lists_arms:
        warnings.append(
            f"The log does not list eligible arms, so the {len(survey.played)} that occur in it "
            "are taken to be eligible in every row. If they were not, add an `arms` column."
        )
    if survey.known_range() is None:
        low, high = survey.reward_range()
        basis = "assumed to be" if (low, high) == (0, 1) else "taken from the log as"
        warnings.append(
            f"The rewards' range is {basis} [{low:g}, {high:g}], so the intervals "
            "are approximate: they do not allow for rewards beyond it. Give --reward-range."
        )
    if survey.all_timed and _DAYS_US[0] <= survey.times.low <= survey.times.high <= _DAYS_US[1]:
        warnings.append(
            "The timestamps look like a spreadsheet's day numbers, but are read as steps: they "
            "order the rows, and a half-life takes each day for a second. Save them as dates."
        )
    if column := survey.sorted_by():
        warnings.append(
            f"The rows seem to be sorted by {column} and have no timestamp, so models cannot be "
            "fitted on the past alone and the intervals are approximate. Put the rows in the "
            "order in which they happened, or add their timestamps."
        )
    return warnings


def log_notes(log: Log, decisions: int) -> list[str]:
    """What the figures are of, where that is not simply each row of the log."""
    notes = []
    if log.survey.slots:
        notes.append(
            f"The {log.rows:,} rows are the slots of {decisions:,} decisions, and each value is "
            "for a decision's slots together."
            if decisions < log.rows
            else "Each row is one slot, and each value is for one slot."
        )
        notes.append("The estimates assume that a slot's reward depends on its own arm alone.")
    if log.left_out:
        notes.append(
            f"Left out, as no candidate can be scored on them: {describe_left_out(log.left_out)}."
        )
    return notes


def candidate_warnings(result: PolicyResult, rows: int) -> list[str]:
    if result.verdict == "not_estimable":
        return [f"{result.policy} is not estimable. {result.reason}"]
    diagnostics, warnings = result.diagnostics, []
    if 0 < (mass := diagnostics.unsupported_mass or 0) <= MAX_UNSUPPORTED:
        warnings.append(
            f"{result.policy} puts {mass:.2%} of its probability on arms that the log could not "
            "play. Its interval allows for any reward there; its point estimates do not."
        )
    if diagnostics.ess < min(_LOW_ESS, rows / 2) or diagnostics.ess < rows / 1000:
        warnings.append(
            f"{result.policy} has an effective sample size of {diagnostics.ess:,.0f} in {rows:,} "
            f"rows (largest weight {diagnostics.max_weight:,.3g}), so a few rows decide its point "
            "estimates. Go by the interval, and raise the floor or collect more traffic."
        )
    if pair := _disagreeing(result):
        told = " and ".join(f"{name} {result.estimates[name].value:.3g}" for name in pair)
        warnings.append(
            f"{result.policy} has the estimates {told}, which are far apart. A few heavy rows, a "
            "poor reward model or wrong propensities can cause that. Check the propensities, and "
            "go by the lift's interval."
        )
    # Four standard errors of the mean weight, which the effective sample size implies.
    noise = 4 * diagnostics.mean_weight * math.sqrt(max(1 / diagnostics.ess - 1 / rows, 0))
    if abs(diagnostics.mean_weight - 1) > max(noise, 0.05):
        warnings.append(
            f"{result.policy} has a mean weight of {diagnostics.mean_weight:.3g}, where 1 is "
            "expected. It may favour arms that the log seldom or never offered, or the "
            "propensities may be wrong. Check them, and go by the interval rather than by IPS."
        )
    return warnings


def _disagreeing(result: PolicyResult) -> tuple[str, str] | None:
    """Two estimators, of which the first misses the other's interval by more than its width."""
    for (name, one), (other_name, other) in permutations(result.estimates.items(), 2):
        if one.value is None or other.value is None or name == "clipped_ips":
            continue
        if max(other.low - one.value, one.value - other.high) > other.high - other.low:
            return name, other_name
    return None

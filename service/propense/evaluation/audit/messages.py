"""What the checks of a log found, in sentences that say what it means and what to do."""

import math
from collections.abc import Iterator, Sequence
from itertools import permutations

from propense.evaluation.audit.checks import ARMS_SHOWN, LogChecks
from propense.evaluation.holdout.tally import HoldoutTally
from propense.evaluation.pipeline.stream import Log
from propense.evaluation.pipeline.survey import Survey
from propense.evaluation.results import Audit, PolicyResult, Terms
from propense.evaluation.sums.tally import Tally
from propense.evaluation.sums.weights import MAX_UNSUPPORTED
from propense.log.read.selection import describe_left_out, describe_skipped
from propense.log.values.times import format_time, iso_time

_MAX_DUPLICATE_SHARE = 0.01
_LOW_ESS = 100
_DAYS_US = (32_874e6, 73_051e6)  # the day numbers of 1990 and 2100, read as seconds

_ASSUMPTIONS = {
    "asymptotic": "The asymptotic method may be checked at any time. It assumes that the variance "
    "so far is near the true one, so it does not allow for rewards far beyond those seen.",
    "fixed": "The fixed method holds for one look, at a size that was chosen beforehand. It "
    "assumes a steady logger, and that the variance so far is near the true one.",
}


def obstacle_in(audit: Audit, decisions: int) -> str | None:
    """The fault of the log that rules out every verdict, as a sentence, if there is one."""
    if audit.frequencies == "disagree":
        return "The log's probabilities disagree with the arms that it played; see the audit."
    if period := audit.faulty_period:
        return f"The log's propensities were not the real ones in {period.span()}; see the audit."
    if (audit.duplicate_ids or 0) > _MAX_DUPLICATE_SHARE * decisions:
        return "Many rows are duplicates, which would pass for fresh evidence; see the audit."
    return None


def log_warnings(
    log: Log, checks: LogChecks, audit: Audit, terms: Terms, unit_column: str | None
) -> list[str]:
    """The warnings about the log itself, whatever the candidates."""
    survey, warnings = log.survey, []
    if unit_column:
        warnings.append(
            f"No value of {unit_column!r} ever changes its arm, so the log looks randomised by "
            "user. A user's rows are then no fresh evidence, and the intervals are too narrow. "
            f"Pass --column unit={unit_column} to evaluate by unit."
        )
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
    if survey.is_dsjson and (audit.frequencies == "disagree" or audit.faulty_period):
        warnings.append(
            "One cause of that in DSJSON is LoggingOnly mode, which shows the first action but "
            "logs the model's probability. Its events cannot be told from online ones where the "
            "two are mixed. Pass --since with the time from which every client was online."
        )
    if survey.left_out["logging_only"]:
        warnings.append(_logging_only(survey))
    if twins := list(log.spellings.arms.twins.values())[:ARMS_SHOWN]:
        pairs = ", and both ".join(f"{first!r} and {second!r}" for first, second in twins)
        warnings.append(
            f"The log has both {pairs}, which count as different arms. If they are the same arm, "
            "spell them alike."
        )
    # An event that is marked to be skipped is no surprise.
    if skipped := describe_skipped({**survey.skipped, "skip_learn": 0}):
        warning = f"Part of the log was skipped ({skipped})."
        if survey.skipped.get("later_slot"):
            warning += " The results are for the first slot alone."
        warnings.append(warning)
    if not checks.lists_arms:
        warnings.append(
            f"The log does not list eligible arms, so the {len(survey.played)} that occur in it "
            "are taken to be eligible in every row. If they were not, add an `arms` column."
        )
    if survey.evaluated.known_range() is None and terms.method == "exact":
        low, high = terms.reward_range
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


def _logging_only(survey: Survey) -> str:
    found = (
        f"{survey.left_out['logging_only']:,} events are from LoggingOnly mode, which shows the "
        "first action but logs the model's probability, so they were left out."
    )
    span = survey.logging_only
    if not (iso_time(span.low) and iso_time(span.high) and survey.all_timed):
        return found
    first, last = int(span.low), int(span.high)
    found += f" They run from {format_time(first)} to {format_time(last)}."
    if survey.times.high > last:
        since = (last // 1_000_000 + 1) * 1_000_000
        start = format_time(since) if since <= survey.times.high else format_time(last + 1, "us")
        return f"{found} To read only what came after, pass --since {start}"
    if survey.times.low < first:
        return f"{found} To read only what came before, pass --until {format_time(first, 'us')}"
    return found


def log_notes(log: Log, decisions: int, terms: Terms) -> list[str]:
    """Sentences that say what the figures are of, and what they assume."""
    notes = [_ASSUMPTIONS[terms.method]] if terms.method in _ASSUMPTIONS else []
    if log.query.split:
        notes.append(f"The log records no propensities, so they are those of {log.query.split}.")
    if terms.metric:
        way = "lower" if terms.lower_is_better else "higher"
        notes.append(f"The figures are of the metric {terms.metric!r}, where {way} is better.")
    if log.query.holdout:
        notes.append(
            "Each figure is for a unit, with all its visits. Its interval allows for no unit "
            "busier than those seen."
        )
        if not log.knows_holdout_share:
            notes.append(
                "The log lacks `holdout_share`, so it is taken from the units that came. Start "
                "from the holdout's first rows, or units that were driven away are missed."
            )
    elif terms.by_unit:
        notes.append("The intervals are by unit, since a unit's rows may share one draw.")
        if terms.method == "exact":
            notes[-1] += (
                " Each holds for one look, and allows for no unit busier than those seen. The "
                "asymptotic method is often far narrower."
            )
    if log.has_stays:
        notes.append("Each figure is for a sticky unit's stay: its draw, with all its repeats.")
    if log.repeats and log.repeats.inferred:
        notes.append(
            f"{log.repeats.inferred:,} repeats lack `draw_id`, so each counts with the latest draw "
            "of its unit. A stay's rewards are then added up, and held to the range."
        )
    if log.survey.slots and not log.query.holdout:
        notes.append(
            f"The {log.rows:,} rows are the slots of {decisions:,} decisions, and each value is "
            "for a decision's slots together."
            if decisions < log.rows
            else "Each row is one slot, and each value is for one slot. The estimates assume that "
            "a slot's reward depends on its own arm alone."
        )
    if log.left_out:
        notes.append(
            f"Left out, as no candidate can be scored on them: {describe_left_out(log.left_out)}."
        )
    return notes


def tally_warnings(tallies: Sequence[Tally | HoldoutTally]) -> Iterator[str]:
    """The warnings about what the candidates' sums have found of the log."""
    plain = [one for one in tallies if isinstance(one, Tally)]
    if plain and (clipping := plain[0].clipping).rows:
        yield (
            f"{clipping.rows:,} rewards were clipped to the range, which took "
            f"{clipping.total:,.10g} off them. If they are real, widen reward_range."
        )
    if any(one.interplay.is_proved for one in plain):
        yield (
            "The slots affect each other: one slot's arm changes what another earns. A trial's "
            "verdict allows for that, but a policy learns each slot by itself and cannot see it."
        )


def candidate_warnings(result: PolicyResult, rows: int, by_unit: bool = False) -> list[str]:
    """The warnings about one candidate's weights and estimates."""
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
    noise = (
        4 * diagnostics.mean_weight * math.sqrt(max(1 / (diagnostics.ess or rows) - 1 / rows, 0))
    )
    if abs(diagnostics.mean_weight - 1) > max(noise, 0.05) and not by_unit:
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

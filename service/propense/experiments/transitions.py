"""What a change of configuration means for a running trial, and for sticky units."""

from collections.abc import Sequence

from propense.domain.experiment import ExperimentConfig
from propense.store.experiments.versions import Transition
from propense_policies.rules.base import Policy


def _is_same_trial(before: ExperimentConfig | None, config: ExperimentConfig) -> bool:
    return before is not None and before.trial_terms == config.trial_terms


def carried_on(before: ExperimentConfig | None, config: ExperimentConfig) -> ExperimentConfig:
    """The configuration with the method of a trial that goes on, unless it names one itself."""
    if not (before and before.challenger and config.challenger and _is_same_trial(before, config)):
        return config
    if config.challenger.method or not (method := before.challenger.method):
        return config
    return config.with_fields(
        {"challenger": config.challenger.model_copy(update={"method": method})}
    )


def transition(
    before: ExperimentConfig | None, config: ExperimentConfig, undone: Sequence[Policy]
) -> Transition:
    """A challenger that is ended or replaced gives up its sticky units. A promoted one does not."""
    withdrawn = list(undone)
    if before and before.challenger and before.challenger.policy not in config.policies:
        withdrawn.append(before.challenger.policy)
    return Transition(bool(config.challenger) and not _is_same_trial(before, config), withdrawn)


def undone_by_rollback(since: Sequence[ExperimentConfig], config: ExperimentConfig) -> list[Policy]:
    """The policies of the versions that are rolled back, but for those that keep their role."""
    undone: list[Policy] = []
    for earlier in since:
        for role, policy in enumerate(earlier.policies):
            if policy not in config.policies[: role + 1] and policy not in undone:
                undone.append(policy)
    return undone

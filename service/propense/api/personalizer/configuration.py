"""A loop's service and policy configuration, as views of its experiment's.

Settings that have no counterpart are kept in the experiment's `notes`, so they come back as sent.
"""

from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from propense.api.personalizer.bodies import Fields, fields_in
from propense.domain import limits
from propense.domain.errors import RequestError, SpecError, UnknownExperimentError
from propense.domain.experiment import ExperimentConfig
from propense.domain.specs import parse_served_policy
from propense.domain.validation import validated
from propense.experiments.service import ExperimentService
from propense.store.experiments.versions import ABSENT
from propense_policies.rules.auto import Auto

# Personalizer's bounds are for each reward, so a sum has room for as many as a decision takes.
_RANGE, _RANGE_OF_A_SUM = (-1.0, 1.0), (-1.0 * limits.REWARDS, 1.0 * limits.REWARDS)
NEW_LOOP = ExperimentConfig(policy=Auto(), reward_range=_RANGE, clip_rewards=True)

_OUR_AGGREGATIONS = {"earliest": "first", "average": "mean"}
_THEIR_AGGREGATIONS = {ours: theirs for theirs, ours in _OUR_AGGREGATIONS.items()}
_SOURCE = "Personalizer's API"  # of the versions that it makes
_SERVICE_NOTE, _POLICY_NOTE = "personalizer_service", "personalizer_policy"
_WITHOUT_EFFECT = {"model_export_frequency", "log_retention_days", "model_retrain_days"}


def _case(change: Any) -> BeforeValidator:
    return BeforeValidator(lambda value: change(value) if isinstance(value, str) else value)


def _as_mode(text: str) -> str:
    return text.capitalize().replace("only", "Only")


class _Service(BaseModel):
    """Personalizer's service configuration."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, allow_inf_nan=False)

    reward_wait_time: timedelta
    default_reward: float
    reward_aggregation: Annotated[
        Literal["earliest", "sum", "average", "last", "max"], _case(str.lower)
    ]
    exploration_percentage: float
    learning_mode: Annotated[Literal["Online", "Apprentice", "LoggingOnly"], _case(_as_mode)]
    model_export_frequency: timedelta = timedelta(seconds=1)
    log_retention_days: int = Field(default=-1, ge=-1, le=2**31)
    model_retrain_days: int = Field(default=2, ge=0, le=2**31)


class _Policy(BaseModel):
    """Personalizer's policy configuration."""

    name: str = Field(max_length=256)
    arguments: str = Field(max_length=1024)


def _service_of(config: ExperimentConfig) -> _Service:
    noted = config.notes.get(_SERVICE_NOTE)
    noted = noted if isinstance(noted, dict) else {}
    only_logs = noted.get("learning_mode") == "LoggingOnly"
    in_shadow = "LoggingOnly" if only_logs else "Apprentice"
    ours = {
        "reward_wait_time": config.reward_window_s,
        "default_reward": config.default_reward,
        "reward_aggregation": _THEIR_AGGREGATIONS.get(how := config.reward_aggregation, how),
        "exploration_percentage": config.floor,
        "learning_mode": "Online" if config.mode == "live" else in_shadow,
    }
    return validated(_Service, noted | ours)


def _with_service(config: ExperimentConfig, given: Fields) -> ExperimentConfig:
    settings = _service_of(config).model_dump(by_alias=True)
    settings |= {name: one for name in settings if (one := given.get(name.lower())) is not None}
    service = validated(_Service, settings)
    noted = service.model_dump(mode="json", include=_WITHOUT_EFFECT, exclude_defaults=True)
    if service.learning_mode == "LoggingOnly":
        noted["learning_mode"] = service.learning_mode
    how, bounds = service.reward_aggregation, config.reward_range
    if bounds in (_RANGE, _RANGE_OF_A_SUM):  # Any other is its owner's choice.
        bounds = _RANGE_OF_A_SUM if how == "sum" else _RANGE
    return config.with_fields(
        {
            "reward_range": bounds,
            "reward_window_s": service.reward_wait_time.total_seconds(),
            "default_reward": service.default_reward,
            "reward_aggregation": _OUR_AGGREGATIONS.get(how, how),
            "floor": service.exploration_percentage,
            "mode": "live" if service.learning_mode == "Online" else "shadow",
            "notes": _with_note(config, _SERVICE_NOTE, noted),
        }
    )


def _with_note(config: ExperimentConfig, name: str, note: Fields) -> Fields:
    return {key: one for key, one in (config.notes | {name: note}).items() if note or key != name}


def _policy_of(config: ExperimentConfig) -> _Policy:
    noted = config.notes.get(_POLICY_NOTE)
    if isinstance(noted, dict) and noted.get("type") == config.policy.type:
        return validated(_Policy, noted)
    return _Policy(name=config.policy.type, arguments="")


def _with_policy(config: ExperimentConfig, given: _Policy) -> ExperimentConfig:
    """The configuration with the policy whose spec is given. Vowpal Wabbit's flags set none."""
    policy, fields = config.policy, {}
    if (spec := given.arguments.strip()) and not spec.startswith("-"):
        try:
            chosen, settings = parse_served_policy(spec)
        except SpecError as error:
            raise RequestError(f"arguments: {str(error).removeprefix('--policy ')}") from None
        fields = settings.model_dump(exclude_none=True) | {"policy": chosen}
    noted = given.model_dump() | {"type": fields.get("policy", policy).type}
    return config.with_fields(fields | {"notes": _with_note(config, _POLICY_NOTE, noted)})


async def service_configuration(
    service: ExperimentService, loop: str, method: str, body: bytes
) -> bytes:
    """Answers configurations/service. A PUT changes the fields that it gives, or makes the loop."""
    if method == "PUT":
        given = fields_in(body)
        try:
            await service.edit(loop, lambda live: _with_service(live, given), _SOURCE)
        except UnknownExperimentError:
            await service.put(loop, _with_service(NEW_LOOP, given), ABSENT, _SOURCE)
    return _service_of(await service.config_of(loop)).model_dump_json(by_alias=True).encode()


async def policy_configuration(
    service: ExperimentService, loop: str, method: str, body: bytes
) -> bytes:
    """Answers configurations/policy. A DELETE goes back to the policy of a new loop."""

    def reset(live: ExperimentConfig) -> ExperimentConfig:
        notes = _with_note(live, _POLICY_NOTE, {})
        return live.with_fields({"policy": NEW_LOOP.policy, "notes": notes})

    if method == "PUT":
        given = validated(_Policy, fields_in(body))
        await service.edit(loop, lambda live: _with_policy(live, given), _SOURCE)
    elif method == "DELETE":
        await service.edit(loop, reset, _SOURCE)
    return _policy_of(await service.config_of(loop)).model_dump_json().encode()

"""One run's decisions, written as the service would log them."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic_core import to_json

from propense.domain.decision import Decision, Offer, Outcome, make_token
from propense.domain.errors import SetupError, explaining
from propense.domain.limits import NAME_LENGTH
from propense.log.format import to_table
from propense.log.storage.local import LocalLocation
from propense.log.write.writer import LogWriter
from propense.simulation.contenders import Contender
from propense.simulation.environments import Environment
from propense_policies.arrays import Floats, Ints

# 2020-01-01, so that a seed always gives the same log.
_START_US = 1_577_836_800_000_000
_PLAY_US = 1_000_000
_ROWS_AT_ONCE = 25_000
_VALUES_AT_ONCE = 1_000_000


class RunLog:
    """Collects a run's plays, and writes them to the log a part at a time.

    With `slots`, each play has a row for each slot.
    """

    def __init__(
        self,
        logs: Path,
        experiment: str,
        contender: Contender,
        environment: Environment,
        slots: int,
    ) -> None:
        self._has_slots, self._rows_per_play = bool(slots), max(slots, 1)
        self._failure, self._experiment = f"--logs {logs}: cannot write there", experiment
        self._contender, self._environment = contender, environment
        self._writer = LogWriter(LocalLocation(logs), experiment, "simulated")
        self._parts: list[tuple[Ints, Floats, Ints, Floats]] = []
        self._written = self._added = 0
        with explaining(self._failure):
            if (folder := logs / f"experiment={experiment}").exists():
                raise SetupError(f"--logs: {folder} exists; delete it, or name another folder")
            self._writer.discard_staged()

    def add(self, visitors: Ints, probabilities: Floats, arms: Ints, rewards: Floats) -> None:
        self._parts.append((visitors, probabilities, arms, rewards))
        self._added += len(arms)
        held = self._added - self._written
        if held >= _ROWS_AT_ONCE or held * probabilities.shape[1] >= _VALUES_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        if not self._parts:
            return
        table = self._table(*map(np.concatenate, zip(*self._parts, strict=True)))
        with explaining(self._failure):
            for file in self._writer.stage(
                table, _START_US + self._added // self._rows_per_play * _PLAY_US
            ):
                file.publish()
        self._parts, self._written = [], self._added

    def _table(self, visitors: Ints, vectors: Floats, arms: Ints, rewards: Floats) -> pa.Table:
        environment, policy = self._environment, self._contender.policy
        parameters = to_json(policy, exclude={"type"})
        offer = Offer(environment.arms, b"{}", policy.type, parameters, self._contender.floor)
        plays = [divmod(row, self._rows_per_play) for row in range(self._written, self._added)]
        decisions = [
            Decision(
                experiment=self._experiment,
                token=make_token(_START_US + (play + 1) * _PLAY_US, b""),
                version=1,
                propensity=vector[arm],
                reward_low=environment.reward_range[0],
                reward_high=environment.reward_range[1],
                default_reward=0.0,
                window_us=_PLAY_US,
                arm=environment.arms[arm],
                probabilities=vector.astype("<f8").tobytes(),
                context=to_json(environment.contexts[visitor]),
                slot=str(slot) if self._has_slots else None,
            )
            for (play, slot), visitor, vector, arm in zip(
                plays, visitors, vectors, arms, strict=True
            )
        ]
        outcomes = [Outcome(reward, rewarded=reward != 0) for reward in rewards.tolist()]
        table = to_table(decisions, outcomes, {b"": offer}).drop_columns("decision_id")
        return table.add_column(0, "decision_id", [[f"{self._experiment}.{n}" for n, _ in plays]])


def open_logs(
    logs: Path, contenders: Sequence[Contender], environment: Environment, slots: int
) -> Sequence[RunLog | None]:
    """Opens a log for each contender, named after its spec: `ucb:c=2` gives `ucb-c-2`."""
    opened: dict[str, RunLog] = {}
    for position, contender in enumerate(contenders, 1):
        name = re.sub(r"[^A-Za-z0-9_.]+", "-", contender.spec)[: NAME_LENGTH - 4]
        name = f"{name}--{position}" if name in opened else name
        opened[name] = RunLog(logs, name, contender, environment, slots)
    return list(opened.values())

"""`propense train`."""

import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from propense.cli import options
from propense.cli.terminal import plain_errors, print_json, progress, warn
from propense.domain.errors import SetupError
from propense.training.settings import PRESETS, Loss, Preset

_DEFAULT = PRESETS[Preset.DEFAULT]


def check_temperature(value: float | None) -> float | None:
    # An option's own min and max would let nan through.
    if value is not None and not 0.01 <= value <= 100:
        raise BadParameter("expected a number from 0.01 to 100")
    return value


def _check_decay(value: float | None) -> float | None:
    if value is not None and not 0 <= value <= 1:
        raise BadParameter("expected a number from 0 to 1")
    return value


def by_preset(default: object, paper: object) -> str:
    """What the help shows as the default of an option that the presets set."""
    return f"{default}; paper: {paper}"


def _shown(name: str) -> str:
    return by_preset(*(getattr(PRESETS[preset], name) for preset in Preset))


Temperature = Annotated[
    float | None,
    Option(
        callback=check_temperature,
        metavar="T",
        show_default="e",
        help="Divides the logits from which two-stage-ips draws its sets.",
    ),
]
PresetOption = Annotated[
    Preset, Option(help="paper follows Ma et al., 2020. Other options outrank it.")
]


def require_learn_extra() -> None:
    if not (find_spec("jax") and find_spec("optax")):
        raise SetupError(
            "training needs JAX and optax, the `learn` extra. In a clone of Propense run: "
            "pip install '.[learn]'  (or, wherever it is installed: pip install jax optax)"
        )


def train(
    paths: options.LogPaths,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the model.")],
    loss: Annotated[Loss, Option()] = _DEFAULT.loss,
    seed: Annotated[int, Option(min=0, max=2**31 - 2)] = 0,
    stages: Annotated[
        int | None, Option(min=1, max=2, help="2 adds a ranker; the default for two-stage-ips.")
    ] = None,
    preset: PresetOption = Preset.DEFAULT,
    epochs: Annotated[int, Option(min=1, help="At most.")] = _DEFAULT.epochs,
    batch_size: Annotated[
        int | None, Option(min=1, max=4096, show_default=_shown("batch_size"))
    ] = None,
    weight_decay: Annotated[
        float | None, Option(callback=_check_decay, show_default=_shown("weight_decay"))
    ] = None,
    learning_rate: Annotated[float, Option(min=1e-6, max=10)] = _DEFAULT.learning_rate,
    width: Annotated[int, Option(min=1, max=256, help="Of the towers' vectors.")] = _DEFAULT.width,
    set_size: Annotated[
        int, Option(min=2, max=200, help="Draws in a candidate set; the K of topk-ips.")
    ] = _DEFAULT.set_size,
    sets: Annotated[
        int | None,
        Option(min=1, max=200, show_default=_shown("sets"), help="Sets for each row: τ."),
    ] = None,
    temperature: Temperature = None,
    alpha: Annotated[float, Option(min=0, max=1)] = _DEFAULT.alpha,
    clip: Annotated[str, Option(metavar="LOW,HIGH", help="For weights; or none.")] = "0.01,10",
    normalise: Annotated[
        bool | None,
        Option(
            "--normalise/--no-normalise",
            show_default=by_preset("off", "on"),
            help="Divide the weights by their batch mean.",
        ),
    ] = None,
    column: options.Columns = None,
    context: options.ContextColumns = None,
    propensity: options.Propensity = None,
    distinct_arms: options.DistinctArms = False,
    experiment: options.Experiment = None,
    since: options.Since = None,
    until: options.Until = None,
    reward_range: options.RewardRange = None,
    as_json: options.AsJson = False,
) -> None:
    """Learn a policy from a log, and judge it on later rows."""
    with plain_errors():
        require_learn_extra()
        options.check_output("--out", out)
        bounds = None if clip == "none" else options.number_pair("--clip", clip)
        if bounds and not 0 <= bounds[0] < bounds[1]:
            raise SetupError(f"--clip {clip}: expected 0 ≤ LOW < HIGH, or none")
        if loss == Loss.TWO_STAGE_IPS and stages == 1:
            raise SetupError("--stages 1: two-stage-ips trains the generator for a ranker")
        settings = replace(PRESETS[preset], clip=bounds).overridden(
            loss=loss,
            seed=seed,
            epochs=epochs,
            learning_rate=learning_rate,
            width=width,
            hidden=2 * width,
            set_size=set_size,
            sets=sets,
            alpha=alpha,
            temperature=temperature,
            batch_size=batch_size,
            weight_decay=weight_decay,
            normalise=normalise,
        )

        from propense.cli.tables import print_evaluation
        from propense.evaluation.pipeline.stream import Log, query_for
        from propense.evaluation.pipeline.summary import Question, judge
        from propense.evaluation.targets.specs import parse_target
        from propense.training.train import train
        from propense_policies.trained.model import dump_model

        columns, contexts = options.column_names(column), options.comma_separated(context)
        query = query_for(columns, contexts, experiment, since, until, propensity, distinct_arms)
        with progress("Surveying the log") as show:
            log = Log.surveyed(
                paths, query, options.number_pair("--reward-range", reward_range), show
            )
        model, used = train(log, settings, stages or 1 + (loss == Loss.TWO_STAGE_IPS), progress)
        options.write_output("--out", out, dump_model(model))
        print(
            f"Wrote {out}: {len(model.catalogue):,} items, epoch {model.notes['epoch']}, from the "
            f"first {used:,} rows. The verdict is on the {log.rows - used:,} after those.",
            file=sys.stderr,
        )
        log.skip(used)
        with progress("Evaluating") as show:
            evaluation = judge(log, Question([parse_target(f"file:{out}")]), show)
        if as_json:
            print_json({"model": dict(model.notes), **evaluation.to_dict()})
        else:
            print_evaluation(evaluation)
        warn(evaluation.warnings)

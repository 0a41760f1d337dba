"""Trains a model on a log's early rows, picks its epoch on the next, and leaves out the last."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from propense.domain.errors import LogError
from propense.evaluation.pipeline.stream import Log
from propense.training.descent import Progress
from propense.training.examples import read_examples
from propense.training.generator import fit_generator
from propense.training.ranker import SHARPNESS, fit_ranker
from propense.training.settings import TrainingSettings
from propense.training.shelves import read_shelves
from propense_policies.trained.model import TrainedModel

_TRAINING_SHARE = 0.6
_VALIDATION_SHARE = 0.15
_MAX_VALIDATION_ROWS = 50_000
_LEAST_ROWS = 100

Stage = Callable[[str], AbstractContextManager[Progress]]


def train(
    log: Log, settings: TrainingSettings, stages: int, stage: Stage
) -> tuple[TrainedModel, int]:
    """Returns the trained model, and the number of leading rows that went into it."""
    if log.rows < _LEAST_ROWS:
        raise LogError(f"the log has {log.rows} rows, and training needs at least {_LEAST_ROWS}")
    if column := log.survey.sorted_by():
        raise LogError(
            f"the rows are sorted by {column} and have no timestamp, so the last ones are no "
            "fair test; put them in the order in which they happened"
        )
    used = int(log.rows * (_TRAINING_SHARE + _VALIDATION_SHARE))
    split = max(int(log.rows * _TRAINING_SHARE), used - _MAX_VALIDATION_ROWS)
    with stage("Reading the log") as progress, log.blocks(progress) as blocks:
        examples, curves = read_examples(blocks, used), None
    if examples is None:
        with stage("Sampling the shelves") as progress, log.blocks(progress) as blocks:
            examples, split, curves = read_shelves(blocks, split, used, settings.seed)
    training, validation = examples.take(slice(split)), examples.take(slice(split, None))
    if not (training.reward.any() and validation.reward.any()):
        raise LogError(
            "too few rows have a reward above the lowest possible, so there is nothing to learn "
            "from; check --column reward=NAME, or collect more traffic"
        )

    ranker = None
    if stages == 2:
        with stage("Training the ranker") as progress:
            ranker = fit_ranker(training, validation, settings, progress).weights
    with stage("Training the generator") as progress:
        generator = fit_generator(training, validation, ranker, settings, progress)
    notes: dict[str, str | float] = {
        "loss": settings.loss.value,
        "seed": settings.seed,
        "epoch": generator.epoch,
        "training_rows": len(training),
        "validation_rows": len(validation),
    }
    model = TrainedModel(
        examples.catalogue,
        examples.context_vocabulary,
        examples.feature_vocabulary,
        generator.weights,
        ranker,
        settings.set_size,
        notes,
        None if curves is None or ranker is None else SHARPNESS * curves,
    )
    return model, used

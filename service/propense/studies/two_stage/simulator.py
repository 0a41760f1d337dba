"""Labels every user-movie pair with a network fitted on the ratings."""

import numpy as np
from scipy.stats import mannwhitneyu

from propense.domain.errors import SetupError
from propense.studies.two_stage.ratings import Ratings
from propense.studies.two_stage.scoring import CatalogueLogits
from propense.studies.two_stage.task import Task, chunks, examples_of, split
from propense.training.descent import Progress
from propense.training.ranker import fit_ranker
from propense.training.settings import TrainingSettings

_LIKED_STARS = 4
# People rate what they chose to watch, so about half of all ratings are 4 and up. With that share
# of all pairs relevant, any policy would fill its top ten.
_RELEVANT_SHARE = 0.1


def simulated_task(ratings: Ratings, settings: TrainingSettings, progress: Progress) -> Task:
    rated = examples_of(
        ratings.users,
        ratings.movies,
        context_of=ratings.user_of,
        item_of=ratings.movie_of,
        reward=(ratings.stars >= _LIKED_STARS).astype(np.float64),
        propensity=np.ones(len(ratings.stars)),
    )
    order = np.random.default_rng(settings.seed).permutation(len(rated))
    training, validation = split(rated.take(order))
    if any(len(np.unique(part.reward)) < 2 for part in (training, validation)):
        raise SetupError(
            f"the simulator needs more ratings, both below {_LIKED_STARS} and from it up"
        )
    simulator = CatalogueLogits(
        fit_ranker(training, validation, settings, progress).weights, rated.items
    )
    users, movies = np.arange(len(ratings.users)), np.arange(len(ratings.movies))
    scores = np.vstack(
        [simulator.as_ranker(rated.contexts.take(some), movies) for some in chunks(users)]
    )
    held_out = scores[validation.context_of, validation.item]
    liked, others = held_out[validation.reward == 1], held_out[validation.reward == 0]
    auc = mannwhitneyu(liked, others).statistic / (len(liked) * len(others))
    threshold = np.quantile(scores, 1 - _RELEVANT_SHARE)
    return Task(
        f"{len(users):,} users, {len(movies):,} movies and {len(rated):,} ratings; "
        f"the simulator's AUC on its validation ratings is {auc:.3f}.",
        ratings.movies,
        ratings.users,
        [np.flatnonzero(row >= threshold) for row in scores],
        training_count=len(users),
    )

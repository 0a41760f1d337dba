"""The MovieLens task: its ratings, as .dat or .csv, and the network that labels every pair."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

from propense.domain.errors import SetupError
from propense.log.importers.delimited import Header, find_header
from propense.log.read.files import LogFile
from propense.log.read.header import fold
from propense.log.read.lines import open_lines
from propense.log.storage.local import LocalLocation
from propense.studies.two_stage.metrics import CatalogueLogits
from propense.studies.two_stage.task import Task, chunks, examples_of, split
from propense.studies.two_stage.text import at_line, number_within, read_text, whole_number
from propense.training.descent import Progress
from propense.training.ranker import fit_ranker
from propense.training.settings import TrainingSettings
from propense_policies.arrays import Floats, Ints
from propense_policies.visits import Features, Item

_COLUMNS = {
    "ratings": ("userId", "movieId", "rating"),
    "movies": ("movieId", "title", "genres"),
    "users": ("userId", "gender", "age", "occupation", "zip"),
}
_DAT_FIELDS = {"ratings": 4, "movies": 3, "users": 5}
_DECADE = re.compile(r"\((\d{3})\d\)$")
_LIKED_STARS = 4
# People rate what they chose to watch, so about half of all ratings are 4 and up. With that share
# of all pairs relevant, any policy would fill its top ten.
_RELEVANT_SHARE = 0.1


@dataclass(frozen=True)
class Ratings:
    """Users, movies and ratings. Each array has an entry for each rating."""

    users: list[Features]
    movies: list[Item]
    user_of: Ints
    movie_of: Ints
    stars: Floats


def read_ratings(folder: Path, movie_limit: int) -> Ratings:
    """The ratings of the `movie_limit` most rated movies, with the users who gave them."""
    layouts = [suffix for suffix in ("dat", "csv") if (folder / f"ratings.{suffix}").exists()]
    if len(layouts) != 1:
        raise SetupError(f"{folder}: expected a folder with either ratings.dat or ratings.csv")
    path, movies_path = folder / f"ratings.{layouts[0]}", folder / f"movies.{layouts[0]}"
    movies = {movie: _movie_features(*rest) for movie, rest in _by_id(movies_path).items()}
    profiles = _by_id(folder / "users.dat") if path.suffix == ".dat" else None

    stars: dict[tuple[int, int], float] = {}
    for line, fields in _records(path):
        with at_line(path, line):
            user, movie = whole_number("user", fields[0]), whole_number("movie", fields[1])
            if movie not in movies:
                raise ValueError(f"movie {movie} is not in {movies_path.name}")
            if profiles is not None and user not in profiles:
                raise ValueError(f"user {user} is not in users.dat")
            if (user, movie) in stars:
                raise ValueError(f"user {user} has already rated movie {movie}")
            stars[user, movie] = number_within("rating", fields[2], 0.5, 5)
    if not stars:
        raise SetupError(f"{path}: has no ratings")

    counts = Counter(movie for _, movie in stars)
    kept = set(sorted(counts, key=lambda movie: (-counts[movie], movie))[:movie_limit])
    pairs = sorted(pair for pair in stars if pair[1] in kept)
    (users, user_of), (rated, movie_of) = (
        np.unique(column, return_inverse=True) for column in np.array(pairs).T
    )
    return Ratings(
        [_user_features(user, profiles) for user in users.tolist()],
        [Item(str(movie), movies[movie]) for movie in rated.tolist()],
        user_of,
        movie_of,
        np.array([stars[pair] for pair in pairs]),
    )


def _user_features(user: int, profiles: Mapping[int, list[str]] | None) -> Features:
    if profiles is None:
        return {"user": str(user)}
    gender, age, occupation, _zip = profiles[user]
    return {"user": str(user), "gender": gender, "age": age, "occupation": occupation}


def _movie_features(title: str, genres: str) -> Features:
    decade = {"decade": f"{year[1]}0s"} if (year := _DECADE.search(title)) else {}
    return {**decade, **{f"genre {genre}": True for genre in genres.split("|") if genre}}


def _by_id(path: Path) -> dict[int, list[str]]:
    records: dict[int, list[str]] = {}
    for line, (first, *rest) in _records(path):
        with at_line(path, line):
            if (key := whole_number("id", first)) in records:
                raise ValueError(f"id {key} comes twice")
            records[key] = rest
    return records


def _records(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each record's line, and its fields in the order of `_COLUMNS`."""
    wanted = _COLUMNS[path.stem]
    if path.suffix == ".dat":
        lines = read_text(path, "latin-1").split("\n")
        rows = _filled(enumerate((line.split("::") for line in lines), 1))
        separator, width, places = "::", _DAT_FIELDS[path.stem], list(range(len(wanted)))
    else:
        separator, header, body = _csv_parts(path)
        rows, header = _filled(body), [fold(name) for name in header]
        if any(header.count(fold(name)) != 1 for name in wanted):
            raise SetupError(f"{path}: expected a header with {','.join(wanted)}")
        width, places = len(header), [header.index(fold(name)) for name in wanted]
    for line, fields in rows:
        if len(fields) != width:
            raise SetupError(
                f"{path}, line {line}: expected {width} fields with {separator!r} between them, "
                f"found {len(fields)}"
            )
        yield line, [fields[place] for place in places]


def _csv_parts(path: Path) -> tuple[str, list[str], list[tuple[int, list[str]]]]:
    """The separator, the header, and the numbered rows below it."""
    with open_lines(LogFile(LocalLocation(path))) as lines:
        header = find_header(lines, _COLUMNS[path.stem]) or Header(",", [])
        reader = csv.reader(
            iter(lines.line, ""), delimiter=header.separator, strict=True, skipinitialspace=True
        )
        try:
            return header.separator, header.names, [(lines.lines_read, row) for row in reader]
        except csv.Error as error:
            raise SetupError(f"{path}, line {lines.lines_read}: not CSV: {error}") from None


def _filled(rows: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[int, list[str]]]:
    for line, fields in rows:
        if any(stripped := [field.strip() for field in fields]):
            yield line, stripped


def simulated_task(ratings: Ratings, settings: TrainingSettings, progress: Progress) -> Task:
    """Fits a network to the ratings, and takes the pairs that it scores highest as relevant."""
    likes = (ratings.stars >= _LIKED_STARS).astype(np.float64)
    rated = examples_of(ratings.users, ratings.movies, (ratings.user_of, ratings.movie_of, likes))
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

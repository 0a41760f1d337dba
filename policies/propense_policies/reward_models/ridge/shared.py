"""The ridge regression that arms share, on arm features and their products with context."""

from dataclasses import dataclass, field

import numpy as np
import scipy

from propense_policies.arrays import Floats, Ints

FEATURE_SLOTS = 64
_PRODUCT_SLOTS = 256
_SIZE = FEATURE_SLOTS + _PRODUCT_SLOTS
_ROWS_AT_ONCE = 512


@dataclass
class SharedRegression:
    """The sums of a regression over all arms, in which each arm feature has a weight.

    A feature's products with the context are numbered as they appear, and past the first 256 they
    share weights, with pseudo-random signs.
    """

    serials: Ints = field(default_factory=lambda: np.zeros((1, 0), np.int64))
    gram: Floats = field(default_factory=lambda: np.zeros((_SIZE, _SIZE)))
    moment: Floats = field(default_factory=lambda: np.zeros(_SIZE))

    def grow(self, feature_count: int, context_count: int) -> None:
        old = self.serials
        if old.shape != (feature_count, context_count - 1):
            self.serials = np.full((feature_count, context_count - 1), -1)
            self.serials[: old.shape[0], : old.shape[1]] = old
            self.serials[self.serials < 0] = np.arange(old.size, self.serials.size)

    def _layout(self) -> tuple[Ints, Floats]:
        """The weight and the sign for each pair of a feature slot and a context slot."""
        own = np.arange(len(self.serials))[:, None]
        places = np.hstack([own, FEATURE_SLOTS + self.serials % _PRODUCT_SLOTS])
        signs = 1.0 - 2 * ((self.serials * 2654435761 >> 15) & 1)
        return places, np.hstack([np.ones_like(own), signs])

    def _fold(self) -> tuple[Ints, "scipy.sparse.csr_array[np.float64]"]:
        """The weights in use, and the matrix that takes all the products to those."""
        places, signs = self._layout()
        used, columns = np.unique(places.ravel(), return_inverse=True)
        return used, scipy.sparse.csr_array((signs.ravel(), (np.arange(places.size), columns)))

    def learn(self, features: Floats, contexts: Floats, pulls: Floats, rewards: Floats) -> None:
        used, fold = self._fold()
        for start in range(0, len(pulls), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            products = features[rows, :, None] * contexts[rows, None, :]
            folded = np.asarray(products.reshape(-1, fold.shape[0]) @ fold)
            self.gram[np.ix_(used, used)] += (folded.T * pulls[rows]) @ folded
            self.moment[used] += rewards[rows] @ folded

    def rebase(self, of_features: Floats, of_context: Floats) -> None:
        """Changes the sums as the vectors have changed. Exact while no products share a weight."""
        used, fold = self._fold()
        products = scipy.sparse.kron(
            scipy.sparse.csr_array(of_features), scipy.sparse.csr_array(of_context), "csr"
        )
        change = (fold.T @ products @ fold).toarray() / (fold.T @ fold).diagonal()
        self.gram[np.ix_(used, used)] = change @ self.gram[np.ix_(used, used)] @ change.T
        self.moment[used] = change @ self.moment[used]

    def clear_slots(self, feature_slots: list[int], context_slots: list[int]) -> None:
        """Clears the weights that only these slots use."""
        places, _ = self._layout()
        kept = np.delete(np.delete(places, feature_slots, axis=0), context_slots, axis=1)
        cleared = np.setdiff1d(places, kept)
        self.gram[cleared] = self.gram[:, cleared] = self.moment[cleared] = 0.0

    def solve(self, ridge: float, baseline: float) -> Floats:
        """W, such that the predicted reward is baseline + features @ W @ context."""
        places, signs = self._layout()
        used = np.unique(places)
        weights = np.zeros(_SIZE)
        penalised = self.gram[np.ix_(used, used)] + ridge * np.eye(len(used))
        weights[used] = np.linalg.solve(penalised, (self.moment - baseline * self.gram[0])[used])
        return weights[places] * signs

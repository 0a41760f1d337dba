"""How long an experiment's rewards take to come."""

from dataclasses import dataclass, field

import numpy as np

from propense_policies.arrays import Floats, Ints

# Each bin is √2 times as long as the one before, from a millisecond to 50 days.
BINS = 64
_EDGES_S = np.append(0.0, 0.001 * 2 ** (np.arange(1, BINS + 1) / 2))
_MIDDLES_S = (_EDGES_S[:-1] + _EDGES_S[1:]) / 2
# How many rewards' worth of evidence it takes to show that a bin differs from the one before.
_SMOOTHING = 1.0
_CLEARLY = 3.0  # standard errors


def bins_of(delays_s: Floats) -> Ints:
    return np.minimum(_EDGES_S.searchsorted(delays_s, "right") - 1, BINS - 1)


@dataclass(frozen=True)
class Arrivals:
    """The share of the rewards within the window that have come by each age."""

    ages_s: Floats
    shares: Floats

    def by(self, ages_s: Floats) -> Floats:
        return np.asarray(np.interp(ages_s, self.ages_s, self.shares))


@dataclass
class Delays:
    """A histogram of the delays of rewards, those that came too late included."""

    counts: Floats = field(default_factory=lambda: np.zeros(BINS))
    decisions: float = 0.0  # that those rewards came from

    def quantile_s(self, share: float) -> float | None:
        """The delay within which this share of the rewards so far have come."""
        below = np.append(0.0, self.counts.cumsum())
        if not below[-1]:
            return None
        end = int(below.searchsorted(share * below[-1]))
        around = slice(end - 1, end + 1)
        return float(np.interp(share * below[-1], below[around], _EDGES_S[around]))

    def arrivals(
        self,
        window_s: float,
        ages_s: Floats,
        pulls: Floats,
        known_rate: float = 0.0,
        stay_s: float = 0.0,
    ) -> Arrivals:
        """Estimates when rewards come, allowing for recent `pulls` that are only `ages_s` old.

        Short delays are seen first, so each bin's rewards are divided by the decisions that are
        old enough to have had one there. Where few are, a bin is taken to be like the one before.
        Rewards that are expected and have not come, by `known_rate` or else one in all, are spread
        evenly over the window. So until delays have been seen, a young decision counts for little.

        A stay goes on earning for `stay_s` more, but nothing is expected there before it is seen.
        """
        in_window, count = _EDGES_S.searchsorted([window_s, window_s + stay_s]).tolist()
        count = min(count, BINS)
        edges_s = np.minimum(_EDGES_S[: count + 1], window_s + stay_s)
        exposed = self._exposed(ages_s, pulls, count)
        imagined = _SMOOTHING * (self.decisions + 1) / (self.counts.sum() + 1)
        rates, rate = np.empty(count), 0.0
        for place, (rewards, among) in enumerate(
            zip(self.counts.tolist(), exposed.tolist(), strict=False)
        ):
            like = rate if place < in_window else 0.0
            rates[place] = rate = (rewards + imagined * like) / (among + imagined)
        rates[-1] *= (edges_s[-1] - edges_s[-2]) / (_EDGES_S[count] - _EDGES_S[count - 1])
        expected = max(known_rate - rates.sum(), 1 / (self.decisions + 1))
        of_window = np.diff(np.minimum(edges_s, window_s)) / window_s
        rates += expected * of_window * imagined / (exposed + imagined)
        return Arrivals(edges_s, np.append(0.0, rates.cumsum() / rates.sum()))

    def own_arrivals(self, usual: Arrivals, ages_s: Floats, pulls: Floats) -> Arrivals | None:
        """As `arrivals` for one arm's delays, or None unless they clearly differ from the usual."""
        shares = np.diff(usual.shares)
        counts, exposed = self.counts[: len(shares)], self._exposed(ages_s, pulls, len(shares))
        expected, bins = shares * exposed, np.arange(len(shares))
        if not (counts.any() and expected.any()):
            return None
        mean = np.average(bins, weights=expected)
        variance = np.average((bins - mean) ** 2, weights=expected) + 1
        if (counts @ (bins - mean)) ** 2 < _CLEARLY**2 * variance * counts.sum():
            return None
        imagined = _SMOOTHING * self.decisions / counts.sum()
        rates = (counts + _SMOOTHING * shares) / (exposed + imagined)
        return Arrivals(usual.ages_s, np.append(0.0, rates.cumsum() / rates.sum()))

    def _exposed(self, ages_s: Floats, pulls: Floats, count: int) -> Floats:
        """The decisions that are old enough to have had a reward in each of the first bins."""
        younger = np.bincount(_MIDDLES_S.searchsorted(ages_s), pulls, BINS).cumsum()[:count]
        return np.asarray(np.maximum(self.decisions - younger, 0.0))

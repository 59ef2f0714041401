"""Ratios between runs that were neighbours in time, so that a shared host's drift cancels."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


def in_turn(contenders: Sequence[T], turn: int) -> Sequence[T]:
    """The order alternates, so that nobody always runs first."""
    return contenders[:: -1 if turn % 2 else 1]


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """From the ranks alone, whatever the distribution. With fewer than six values it is less sure than 95%."""
    count, ordered = len(values), sorted(values)
    below = itertools.accumulate(math.comb(count, rank) / 2**count for rank in range(count))
    outside = max(sum(chance <= 0.025 for chance in below) - 1, 0)
    return ordered[outside], ordered[-1 - outside]


@dataclass(frozen=True)
class Ratio:
    rounds: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    def __str__(self) -> str:
        if len(self.rounds) == 1:
            return f"{self.median:.2f}× (one round)"
        low, high = median_interval(self.rounds)
        return f"{self.median:.2f}× ({low:.2f} to {high:.2f} in {len(self.rounds)} rounds)"

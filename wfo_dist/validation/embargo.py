"""How long a series remembers, which is how long to wait after a test block."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wfo_dist.arrays import Floats

_FAINT = 0.1  # An autocorrelation that explains 1% of the variance


@dataclass(frozen=True, eq=False)
class Memory:
    """`autocorrelation` starts at lag 1. It is above `threshold` for the first `sessions` lags."""

    sessions: int
    threshold: float
    autocorrelation: Floats

    @property
    def died_away(self) -> bool:
        return self.sessions < len(self.autocorrelation)


def measure_memory(samples: Sequence[Floats], longest: int) -> Memory:
    """From samples of one series, such as a feature on several instruments, up to a lag of `longest`.

    Their autocorrelations are averaged by length. One that never varies says nothing.
    """
    total, count = np.zeros(longest), 0
    for sample in samples:
        known = np.isfinite(sample)
        if known.any() and np.ptp(sample[known]) > 0:
            centred = np.where(known, sample - sample[known].mean(), 0.0)
            size = 2 ** (len(sample) + longest).bit_length()
            covariance = np.fft.irfft(np.abs(np.fft.rfft(centred, size)) ** 2)
            total += known.sum() * covariance[1 : longest + 1] / covariance[0]
            count += int(known.sum())
    # Rounded, so that the last bits of a transform cannot move the embargo between machines.
    curve = (total / max(count, 1)).round(6)
    threshold = max(_FAINT, 2 / max(count, 4) ** 0.5)
    return Memory(int(np.argmax(np.append(np.abs(curve) <= threshold, True))), threshold, curve)

"""Normalizing sample weights whose scale is not known in advance."""

from dataclasses import dataclass

import numpy as np

from clearwood.utils.arrays import Array

_QUANTIZATION_STEPS = 2**16


@dataclass
class RunningWeightScaler:
    """Weights are frequencies until one is not an integer, and from then on relative to their running mean.

    Weights of exactly 1 before that point are left out of the mean, as unweighted rows are.
    """

    total: float = 0.0
    count: int = 0
    is_relative: bool = False

    def scale(self, weights: Array) -> Array:
        """Add `weights` to the running mean, and return each as it counts at its position in the stream."""
        is_relative = self.is_relative | np.logical_or.accumulate(weights % 1 != 0)
        is_in_mean = (weights > 0) & (is_relative | (weights != 1))
        totals = np.cumsum(np.append(self.total, weights * is_in_mean))[1:]
        counts = self.count + np.cumsum(is_in_mean)
        self.total = float(totals[-1])
        self.count = int(counts[-1])
        self.is_relative = bool(is_relative[-1])
        ratios = np.divide(weights * counts, totals, out=np.zeros(len(weights)), where=totals > 0)
        quantized = np.maximum(np.rint(ratios * _QUANTIZATION_STEPS), 1) / _QUANTIZATION_STEPS
        return np.where(is_relative, quantized, weights)

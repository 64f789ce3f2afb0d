"""The size of a weighted sample that arrives in batches."""

from dataclasses import dataclass

from clearwood.utils.arrays import Array


@dataclass
class SampleSize:
    total_weight: float = 0.0
    _squared_weight_sum: float = 0.0
    has_integer_weights: bool = True

    def add_rows(self, n_rows: int, weights: Array | None) -> None:
        if weights is None:
            self.total_weight += n_rows
            self._squared_weight_sum += n_rows
        else:
            self.total_weight += float(weights.sum())
            self._squared_weight_sum += float((weights**2).sum())
            self.has_integer_weights &= not (weights % 1).any()

    @property
    def effective_rows(self) -> float:
        """Integer weights are frequencies. Others count as `kish_rows`."""
        return self.total_weight if self.has_integer_weights else self.kish_rows

    @property
    def kish_rows(self) -> float:
        return compute_kish_rows(self.total_weight, self._squared_weight_sum)


def compute_kish_rows(total_weight: float, squared_weight_sum: float) -> float:
    """Return the number of unweighted rows whose mean has the same variance: Kish's effective sample size."""
    return total_weight and total_weight * (total_weight / squared_weight_sum)

"""Probability calibration for variant="auto": additive smoothing of the votes, then temperature scaling."""

import math
from typing import NamedTuple

import numpy as np

from clearwood.utils.arrays import Array


class VoteCalibration(NamedTuple):
    prior_votes: float = 0.3  # the votes that are added in proportion to the class prior
    exponent: float = 1.0  # changes the confidence of the probabilities, but not their order


def calibrate_votes(votes: Array, prior: Array, calibration: VoteCalibration) -> Array:
    """Return the probabilities for `votes`, (rows, classes)."""
    prior_votes, exponent = calibration
    fractions = (votes + prior_votes * prior) / (np.einsum("nc->n", votes)[:, None] + prior_votes)
    scores = fractions.astype(np.float32) ** np.float32(exponent)
    return scores / np.einsum("nc->n", scores, dtype=np.float64)[:, None]


def fit_calibration(votes: Array, y_true: Array, sample_weight: Array, prior: Array) -> VoteCalibration:
    """Minimize the log loss of `votes`, (rows, classes), with an L2 penalty toward the default values."""
    from scipy.optimize import minimize

    rows = np.arange(len(votes))
    log_defaults = np.log(VoteCalibration())
    l2_penalties = np.array([0.5, 10.0])

    def compute_loss_and_gradient(log_params: Array) -> tuple[float, Array]:
        added_votes = math.exp(log_params[0]) * prior
        exponent = math.exp(log_params[1])
        smoothed_votes = votes + added_votes
        log_votes = np.log(smoothed_votes)
        probabilities = np.exp(exponent * (log_votes - log_votes.max(axis=1, keepdims=True)))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        loss = -(sample_weight * np.log(probabilities[rows, y_true] + 1e-300)).sum()

        residuals = probabilities  # Overwritten in place.
        residuals[rows, y_true] -= 1
        residuals *= exponent * sample_weight[:, None]
        gradient = np.array([(residuals * added_votes / smoothed_votes).sum(), (residuals * log_votes).sum()])

        deviations = log_params - log_defaults
        return loss + float((l2_penalties * deviations**2).sum()), gradient + 2 * l2_penalties * deviations

    result = minimize(
        compute_loss_and_gradient,
        log_defaults,
        jac=True,
        method="L-BFGS-B",
        bounds=[(-7, 0), (-1, 1)],
        options={"ftol": 1e-5},
    )
    return VoteCalibration(prior_votes=math.exp(result.x[0]), exponent=math.exp(result.x[1]))

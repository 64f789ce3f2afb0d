"""Two sequential tests: that a subtree's error rate has risen, and that its alternate tree is better."""

import math

from clearwood.utils.arrays import Record
from clearwood.utils.jit import inlined

BLOCK_ROWS = 32
_WARMUP_BLOCKS = 4
_DRIFT_THRESHOLD_NATS = 9.0
# The alternative hypothesis: the error rate rises by this fraction of the baseline, and by the minimum.
_RELATIVE_RISE = 0.5
_MIN_RISE = 0.03
_MIN_BASELINE = 0.005
# This only keeps the logarithms finite. A steady error rate above a lower limit would look like a rise.
_MAX_BASELINE = 1 - 1e-6
_RECENT_ERROR_RATE = 1 / 4  # of the exponential moving average, per block
# The variance of independent values, as a fraction of their variance around that moving average.
_VARIANCE_CORRECTION = 1 - _RECENT_ERROR_RATE / 2

# The alternative hypothesis: if exactly one of the two trees is correct, it is the alternate this often.
_WIN_PROBABILITY = 0.65
_WIN_LOG_RATIO = math.log(2 * _WIN_PROBABILITY)
_LOSS_LOG_RATIO = math.log(2 - 2 * _WIN_PROBABILITY)
_REPLACEMENT_THRESHOLD_NATS = 9.0


@inlined
def update_drift_detector(node: Record, is_wrong: bool) -> bool:
    """Add one row to Page's CUSUM at `node`, which works on blocks. Return True if the error has risen."""
    node["block_rows"] += 1
    node["block_errors"] += is_wrong
    if node["block_rows"] < BLOCK_ROWS:
        return False
    n_errors = node["block_errors"]
    node["block_rows"] = 0
    node["block_errors"] = 0
    node["n_blocks"] += 1
    if node["n_blocks"] > _WARMUP_BLOCKS:
        baseline = min(max(node["baseline_error"], _MIN_BASELINE), _MAX_BASELINE)
        drifted = min(baseline + max(_RELATIVE_RISE * baseline, _MIN_RISE), (1 + baseline) / 2)
        error_term = n_errors * math.log(drifted / baseline)
        correct_term = (BLOCK_ROWS - n_errors) * math.log((1 - drifted) / (1 - baseline))
        # Errors that come in bursts are less evidence than independent ones, so this is a quasi-likelihood.
        binomial_variance = baseline * (1 - baseline) / BLOCK_ROWS
        overdispersion = max(_VARIANCE_CORRECTION * node["error_variance"] / binomial_variance, 1.0)
        node["cusum"] = max(node["cusum"] + (error_term + correct_term) / overdispersion, 0.0)
    block_error = n_errors / BLOCK_ROWS
    if node["n_blocks"] > 1:
        squared_deviation = (block_error - node["recent_error"]) ** 2
        node["error_variance"] += (squared_deviation - node["error_variance"]) * 2 / node["n_blocks"]
    node["baseline_error"] += (block_error - node["baseline_error"]) * 2 / (node["n_blocks"] + 1)
    recent_rate = max(_RECENT_ERROR_RATE, 1 / node["n_blocks"])
    node["recent_error"] += (block_error - node["recent_error"]) * recent_rate
    return bool(node["cusum"] > _DRIFT_THRESHOLD_NATS)


@inlined
def update_replacement_test(alternate: Record, main_is_wrong: bool, alternate_is_wrong: bool) -> bool:
    """Add one row to the CUSUM of `alternate`. Return True if it should replace the main subtree."""
    alternate["remaining_rows"] -= 1
    if main_is_wrong != alternate_is_wrong:
        increment = _WIN_LOG_RATIO if main_is_wrong else _LOSS_LOG_RATIO
        alternate["log_likelihood_ratio"] = max(alternate["log_likelihood_ratio"] + increment, 0.0)
    return bool(alternate["log_likelihood_ratio"] > _REPLACEMENT_THRESHOLD_NATS)

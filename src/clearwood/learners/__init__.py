"""The three learners. Each has `params`, `model`, `fit` and its kernels."""

"""Exact batch trees: SLIQ and SPRINT, with one growth loop and one set of kernels."""

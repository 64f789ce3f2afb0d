"""Monitoring a deployed model: the drift of its input, and its differences from another model."""

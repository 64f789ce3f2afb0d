"""Edits of a fitted batch tree. Each returns a new model, and logs itself in its provenance."""

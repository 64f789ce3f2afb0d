"""Rows as they arrive, with the read positions that a checkpoint resumes from."""

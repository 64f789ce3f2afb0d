"""Predictions for a dataset, locally or on Dask."""

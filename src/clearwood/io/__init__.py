"""Reading and writing tables. `dataset.open_dataset` is the entry point for every input."""

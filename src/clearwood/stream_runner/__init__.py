"""The `clearwood stream` application: its loop, checkpoints, delayed labels and appended outputs."""

"""Utilities that every layer may use: compilation, threads, clusters, memory, files and progress."""

"""Trie-Class: classification by the nearest training rows (cases), which a trie indexes.

There are two variants, each a `TrieIndex` with its own search and fit modules:

- variant="auto" (`neighbor_*`): a distance-weighted vote of the nearest cases, under a learned metric.
- variant="published" (`published_*`): the algorithm of the thesis, which compares two candidate grid cells.
"""

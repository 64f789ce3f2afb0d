"""Attribute lists on disk, in one shard of this process or in one on each worker of a cluster."""

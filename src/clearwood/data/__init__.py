"""Schemas, column statistics, schema inference and encoding. Nothing here opens a file."""

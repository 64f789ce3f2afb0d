"""The histogram algorithm: exact splits from class counts by bin. See docs/architecture.md."""

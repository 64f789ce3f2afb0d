"""Decision trees that learn online, one row at a time."""

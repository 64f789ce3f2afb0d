"""Sources that are not a path: queries, Arrow streams, open files and lists of paths, as local files."""

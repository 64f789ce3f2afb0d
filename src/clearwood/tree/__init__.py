"""What tree learners share: impurity, subset search, and the fitted tree as flat arrays."""

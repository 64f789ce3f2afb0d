"""Classification metrics, and cross-validation of any fit function."""

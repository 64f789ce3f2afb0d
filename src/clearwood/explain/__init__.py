"""Decision paths, reason codes, SHAP values and scored rules for trees, and nearest neighbors for tries."""

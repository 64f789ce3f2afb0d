"""Exporters from a fitted model to text, rules, JSON, SVG, DOT, SQL, ONNX and PMML."""

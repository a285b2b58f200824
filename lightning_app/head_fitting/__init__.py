"""Extracting features, fitting heads on them, and selecting one on held-out data."""

"""Scoring classifiers on test images, and the typed results."""

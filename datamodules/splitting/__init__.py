"""Dividing samples into splits and folds."""

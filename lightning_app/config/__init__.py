"""Composing and validating the settings of a training command."""

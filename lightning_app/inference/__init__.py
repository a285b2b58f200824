"""Saved models, and predicting with them. It imports neither Lightning nor Hydra."""

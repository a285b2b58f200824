"""Extreme learning machines with local receptive fields."""

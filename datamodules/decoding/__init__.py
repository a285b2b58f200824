"""Decoding image files into pixels, and caching the pixels."""

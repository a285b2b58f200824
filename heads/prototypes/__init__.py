"""Sigmoid nodes that are centered on training rows, which the searching heads use on embeddings."""

"""Presenting results: the HTML report, TensorBoard, CSV files and the text summary."""

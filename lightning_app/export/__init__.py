"""Exporting a saved classifier as one verified ONNX file."""

"""The packaged YAML config groups."""

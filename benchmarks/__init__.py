"""Time and memory benchmarks against peer implementations. See `python -m benchmarks -h`."""

"""How often the intervals cover the exact truth: `python -m benchmarks.study`."""

"""The study of long horizons: `python -m benchmarks.long`. See docs/long-horizons.md."""

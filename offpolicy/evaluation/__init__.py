"""The questions that are put to a log: each maps over its batches and merges the answers."""

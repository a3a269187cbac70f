"""A log's steps in integer codes: read, kept for replay, and counted into transitions."""

"""Scheduled jobs: their files, gates, and published results."""

"""Cutting a log into tasks of whole episodes, and bringing scattered episodes together."""

"""Making logs: from a model, an environment or a function."""

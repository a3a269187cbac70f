"""Coverage and decisions on features, metrics, slates, continuous actions and several loggers."""

"""Monte Carlo and temporal-difference learning, from logs and from simulators."""

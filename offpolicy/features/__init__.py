"""Models on feature columns: encoding, sampling, fitting and scoring. They know of no policy."""

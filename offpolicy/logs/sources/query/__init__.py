"""A SQL query as a source. An ADBC driver streams its rows into a temporary file."""

"""Delta Lake and Iceberg tables. Their libraries say which rows are live, and Polars reads them."""

"""The rules that a log is held to, and the count of the rows that break them."""

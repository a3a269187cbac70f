"""Where rows come from, and reading any range of them under one name and type for each role."""

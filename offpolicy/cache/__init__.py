"""A disposable store of the outcomes of work, which spares a job what it has done before."""

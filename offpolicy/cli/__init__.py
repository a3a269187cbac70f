"""The `offpolicy` command: a thin shell over the Python calls of the same names.

Command modules load the library only once they run, so that `--help` stays quick: through the lazy
names of `offpolicy`, or by imports inside their functions.
"""

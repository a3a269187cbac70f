"""The `offpolicy` command: a thin shell over the Python calls of the same names.

Command modules import the library inside their functions, so that `--help` stays quick.
"""

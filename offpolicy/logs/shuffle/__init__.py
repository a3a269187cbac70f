"""Cutting a log into tasks of whole episodes, and bringing scattered episodes together.

The modules share these terms:

- A piece is a range of the log's rows, in file order.
- An episode's home is the first piece that holds any of its rows.
- A task is the work on one batch: the episodes of one home, or a share of them if they are many.
- A log is shuffled if its episodes are so scattered that all rows are partitioned by a hash of
  their episode, and homes play no part.
"""

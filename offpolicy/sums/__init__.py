"""What is added up over a log: statistics of a batch, in forms that merge.

Arrays lead with one entry for each segment, so every formula serves all segments at once.
"""

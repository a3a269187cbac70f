"""The statistics, with no input or output: sums that merge, formulas, intervals and verdicts.

Arrays lead with one entry for each segment, so every formula serves all segments at once.
"""

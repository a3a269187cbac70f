"""Prints the study's tables. The figures in the manual are from the options that it names."""

import argparse
from itertools import groupby

from benchmarks.long.cells import feature_cells, tabular_cells
from benchmarks.long.measure import HEADER, row_of, trials
from benchmarks.timing import print_table

GROUPS = "Markov", "Hidden", "Lifetime", "Average", "Time", "Features"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--logs", type=int, default=20, help="for each cell; a fifth with features")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
given = parser.parse_args()
cells = tabular_cells() + (feature_cells() if "Features" in given.groups else [])
for group, own in groupby(cells, lambda cell: cell.group):
    if group in given.groups:
        logs = max(1, given.logs // 5) if group == "Features" else given.logs
        print_table([group, *HEADER[1:]], (row_of(c, trials(c, logs, given.seed)) for c in own))

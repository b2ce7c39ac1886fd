"""Run many seeds, or replay one with a trace."""

import argparse
import sys
import time
from collections import Counter

from simulation.world import Failure, simulate

MOST_FAILURES = 10

parser = argparse.ArgumentParser(prog="make simulate", description=__doc__)
parser.add_argument("--seeds", type=int, default=10_000, help="how many seeds to run")
parser.add_argument("--first", type=int, default=0, help="the first of them")
parser.add_argument("--seed", type=int, help="replay this seed alone, and print every decision and fault")
options = parser.parse_args()

if options.seed is not None:
    simulate(options.seed, print)
    sys.exit()

counts, failures = Counter(), 0
for seed in range(options.first, options.first + options.seeds):
    try:
        counts += simulate(seed) + Counter({"seeds passed": 1})
    except Failure as failure:
        print(failure, flush=True)
        if (failures := failures + 1) == MOST_FAILURES:
            break
for name, count in counts.most_common():
    print(f"{count:12,}  {name}")
print(f"{counts['seeds passed']:,} seeds passed and {failures} failed, in {time.process_time():.0f} s of CPU.")
sys.exit(bool(failures))

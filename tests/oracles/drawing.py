"""The command line of the scripts that compare seeded draws with a runtime."""

import argparse
import re


def parse(usage, cases, drawn):
    """The arguments, and what `drawn` gives for each (name, seed) that they select."""
    parser = argparse.ArgumentParser(description=usage.splitlines()[0])
    parser.add_argument("python")
    parser.add_argument("--filter", default="", help="only the cases whose names match")
    parser.add_argument("--count", type=int, default=10, help="draws of each case")
    parser.add_argument("--seed", type=int, default=1, help="of the first draw")
    parser.add_argument("--kernels", action="store_true", help="run with our kernels too")
    parser.add_argument("--record", action="store_true")
    given = parser.parse_args()
    seeds = [0] if given.record else range(given.seed, given.seed + given.count)
    names = [name for name in cases if given.record or re.search(given.filter, name)]
    return given, {(name, seed): drawn(name, seed) for name in names for seed in seeds}

"""Runs the seeded simulation of the core over many seeds.

python benchmarks/simulation.py --seeds 10000
python benchmarks/simulation.py --replay 4711    # prints all that happened
python benchmarks/simulation.py --plant-bugs     # each must be caught
"""

import argparse
import json
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.simulation import BrokenInvariantError, Simulation, run
from tests.support.simulation_bugs import BUGS, REPAIR_BUGS, first_catch
from tests.support.simulation_launchers import LaunchedSimulation
from tests.support.simulation_repairs import RepairSimulation


def many(seeds, kind):
    failures, seen, began = [], Counter(), time.process_time()
    for seed in seeds:
        try:
            seen += run(seed, kind).seen
        except BrokenInvariantError as broken:
            failures.append(str(broken))
    seconds = round(time.process_time() - began, 1)
    return {"seeds": len(seeds), "cpu_seconds": seconds, "failures": failures, "seen": seen}


def replay(seed, kind):
    try:
        print(run(seed, kind).story())
    except BrokenInvariantError as broken:
        print(*broken.__notes__, broken, sep="\n")
        return 1
    return 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=1000, help="how many")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--replay", type=int, metavar="SEED")
    parser.add_argument("--plant-bugs", action="store_true")
    parser.add_argument("--launchers", action="store_true", help="jobs under `clusterd launch`")
    parser.add_argument("--repairs", action="store_true", help="nodes are repaired")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    kind = LaunchedSimulation if options.launchers else Simulation
    kind = RepairSimulation if options.repairs else kind
    if options.replay is not None:
        return replay(options.replay, kind)
    seeds = range(options.first, options.first + options.seeds)
    if options.plant_bugs:
        result = {bug: first_catch(bug, seeds) for bug in BUGS | REPAIR_BUGS}
        failed = not all(result.values())
        lines = [f"{bug}: {catch or 'NOT CAUGHT'}" for bug, catch in result.items()]
    else:
        result = many(seeds, kind)
        failed = bool(result["failures"])
        held = len(seeds) - len(result["failures"])
        lines = [f"{count:8} {what}" for what, count in sorted(result["seen"].items())]
        lines += [*result["failures"], f"{held} of {len(seeds)} seeds hold"]
    print(json.dumps(result) if options.json else "\n".join(lines))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

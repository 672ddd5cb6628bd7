"""Recoveries under a leader that is killed, frozen and cut off, and a Postgres that restarts.

python -m benchmarks.chaos [--rounds 4] [--lease 2] [--json]

It fails if a recovery is lost or doubled, or a client gets a signal that it would choke on.
"""

import argparse
import asyncio
import json
import os
import random
import tempfile
from pathlib import Path

from tests.support import postgres
from tests.support.chaos import Replicas, ordeal
from tests.support.kubernetes import ControlPlane

HARMS = ["SIGKILL", "SIGSTOP", "SIGTERM", "cut", "restart postgres"]
GOALS = ["the new leader's signal", "training"]


async def measure(home, plane, database, args):
    harms = HARMS * args.rounds
    random.Random(args.seed).shuffle(harms)
    async with Replicas(home, plane, "default", database, args.replicas, args.lease) as replicas:
        async with asyncio.timeout(120 * len(harms)):
            recoveries, times, lost = await ordeal(replicas, harms, jobs=4, pause=0.5)
    result = {"lease_s": args.lease, "harms": len(harms), "recoveries": recoveries}
    for how, pairs in times.items():
        for goal, seconds in zip(GOALS, zip(*pairs, strict=True), strict=True):
            if None not in seconds:
                result[f"{how} to {goal}, s"] = sorted(round(each, 2) for each in seconds)
    return result | {"lost reports": dict(lost)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--lease", type=float, default=2)
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the logs")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, postgres.running(fsync=True) as database:
        home = args.keep or Path(folder)
        (home / "plane").mkdir(parents=True)
        with ControlPlane(home / "plane") as plane:
            result = asyncio.run(measure(home, plane, database, args))
    result["load"] = round(os.getloadavg()[0], 2)
    print(json.dumps(result) if args.json else "\n".join(f"{k}: {v}" for k, v in result.items()))


if __name__ == "__main__":
    main()

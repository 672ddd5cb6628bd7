"""Times `clusterd replay` on a trace, and with --sweep compares probations and rules for lemons."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import asdict
from functools import partial
from itertools import pairwise
from pathlib import Path

from clusterd import settings
from clusterd.replay.simulation import Scene, simulate
from clusterd.replay.trace import Outage, parse
from clusterd.times import DAY

LIMIT = 20
SWEEP = {
    "probation": ["0", "10m", "30m", "1h", "2h", "4h", "8h", "24h"],
    "relapse_window": ["1h", "1d", "7d"],
    "flap_limit": [2, 3, 4, 6, 20],
}
TOTALS = ("faults", "nodes_with_faults", "peak_nodes_faulty", "faults_after_repair")


def timed(trace: Path, nodes: int) -> dict[str, object]:
    command = [sys.executable, "-m", "clusterd", "replay", str(trace), f"--nodes={nodes}", "--json"]
    began = time.monotonic()
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    seconds = time.monotonic() - began
    return {
        **{name: report[name] for name in TOTALS},
        "seconds": round(seconds, 1),
        "load": round(os.getloadavg()[0], 1),
        "met": seconds < LIMIT,
    }


def sweep(path: Path, nodes: int) -> list[dict[str, object]]:
    """One setting changes at a time; the others keep their defaults."""
    trace, scene, rows = parse(path.read_bytes()), Scene(nodes, 8, 86400), []
    for name, values in SWEEP.items():
        for value in values:
            config = settings.load({name: value}, environ={}).core_config()
            rows.append({name: value} | asdict(simulate(trace, config, scene)))
    return rows


def _has_relapsed(times: int, window: float, outages: list[Outage]) -> bool:
    latest = outages[-times - 1 :]
    return len(latest) > times and all(b.began - a.ended < window for a, b in pairwise(latest))


def _is_third_in_a_month(outages: list[Outage]) -> bool:
    return len(outages) > 2 and outages[-1].began - outages[-3].began < 30 * DAY


def lemon_rules(path: Path) -> list[dict[str, object]]:
    """How often each rule picks an outage, and how often that node then soon fails again."""
    rules = {"every outage": lambda _: True, "third in 30 days": _is_third_in_a_month}
    for days in (1, 7, 30):
        for times in (1, 2, 3, 4):
            rules[f"{times} relapses within {days} d"] = partial(_has_relapsed, times, days * DAY)
    by_node, rows = defaultdict(list), []
    for outage in parse(path.read_bytes()).outages():
        by_node[outage.node].append(outage)
    for name, rule in rules.items():
        picked = [
            (outage.node, outages[n].began - outage.ended if n < len(outages) else float("inf"))
            for outages in by_node.values()
            for n, outage in enumerate(outages, 1)
            if rule(outages[:n])
        ]
        again = {f"again_in_{d}d": sum(gap <= d * DAY for _, gap in picked) for d in (1, 7)}
        rows.append({"rule": name, "picked": len(picked), "nodes": len(dict(picked)), **again})
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="InfiniteHBD's fault_trace.json")
    parser.add_argument("--nodes", type=int, default=400)
    parser.add_argument("--sweep", action="store_true")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    rows = [timed(options.trace, options.nodes)]
    if options.sweep:
        rows += sweep(options.trace, options.nodes) + lemon_rules(options.trace)
    lines = ("  ".join(f"{key} {value}" for key, value in row.items()) for row in rows)
    print(json.dumps(rows) if options.json else "\n".join(lines))
    return 0 if rows[0]["met"] else 1


if __name__ == "__main__":
    sys.exit(main())

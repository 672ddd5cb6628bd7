"""The node agent behind a flood of kernel lines: how late a fatal Xid reaches the server.

A real agent follows a log file, which grows by `--rate` lines a second for `--seconds`. No two
lines are the same. Xid 79 comes last, and the clock stops when the server has that fault.
"""

import argparse
import asyncio
import json
import os
import tempfile
import time
from pathlib import Path
from typing import BinaryIO

from benchmarks.agent import agent, reporting, server
from clusterd.core.model.effects import Effect, NodeChanged

FLOODS = {
    "harmless": "IPv6: ADDRCONF(NETDEV_CHANGE): cali{}: link becomes ready",
    "edac": "EDAC MC0: 1 CE memory read error on CPU_SrcID#0_MC#0_Chan#0_DIMM#0 "
    "(channel:0 slot:0 page:0x{} offset:0x0 grain:32 syndrome:0x0)",
    "xid-13": "NVRM: Xid (PCI:0000:11:00): 13, pid=7, name=python, Graphics Exception: ESR 0x{}",
    "sxid": "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 error {}",
    "disk": "blk_update_request: I/O error, dev sdb, sector {} op 0x0:(READ) flags 0x0",
}
FATAL = b"[12.345678] NVRM: Xid (PCI:0000:10:00): 79, GPU has fallen off the bus.\n"
WRITES_A_SECOND = 20


def flood(log: BinaryIO, line: str, rate: int, seconds: int) -> None:
    before, after = f"[12.345678] {line}\n".split("{}")
    began, each = time.monotonic(), rate // WRITES_A_SECOND
    for write in range(seconds * WRITES_A_SECOND):
        numbers = map(str, range(write * each, (write + 1) * each))
        log.write((before + (after + before).join(numbers) + after).encode())
        time.sleep(max(began + (write + 1) / WRITES_A_SECOND - time.monotonic(), 0))


async def measure(folder: Path, line: str, options: argparse.Namespace) -> dict[str, object]:
    log, heard, errors = folder / "kern.log", asyncio.Event(), set[str]()
    log.touch()

    def listen(effect: Effect) -> None:
        if isinstance(effect, NodeChanged):
            for report in effect.node.reports.values():
                errors.update(probe for probe, _ in report.probe_errors)
            if any(finding.fault.code == "79" for finding in effect.node.findings):
                heard.set()

    async with server(folder) as (engine, address):
        engine.listen(listen)
        with (
            agent(address, folder, "--virtual-devices", 2, "--kernel-log", log) as process,
            log.open("ab", buffering=0) as kernel,
        ):
            await reporting(engine)
            before = sum(process.cpu_times()[:2])
            await asyncio.to_thread(flood, kernel, line, options.rate, options.seconds)
            began = time.perf_counter()
            kernel.write(FATAL)
            await asyncio.wait([asyncio.create_task(heard.wait())], timeout=options.give_up)
            return {
                "seconds_late": round(time.perf_counter() - began, 2) if heard.is_set() else None,
                "cpu_seconds": round(sum(process.cpu_times()[:2]) - before, 1),
                "rss_mib": round(process.memory_info().rss / 2**20),
                "said_it_lagged": "kernel-log" in errors,
                "load_average": round(os.getloadavg()[0], 1),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flood", action="append", choices=FLOODS, help="default: each in turn")
    parser.add_argument("--rate", type=int, default=100_000)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--give-up", type=float, default=35, metavar="SECONDS")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    results = {}
    for name in options.flood or FLOODS:
        with tempfile.TemporaryDirectory() as folder:
            results[name] = asyncio.run(measure(Path(folder), FLOODS[name], options))
    plain = "\n".join(f"{name:9} {figures}" for name, figures in results.items())
    print(json.dumps(results) if options.json else plain)


if __name__ == "__main__":
    main()

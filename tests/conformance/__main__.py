"""Plays recorded scenarios against a server that claims to replace MindCluster ClusterD."""

import argparse
import fnmatch
import ipaddress
import shlex
import signal
import sys
import tempfile
import textwrap
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from pathlib import Path

from tests.conformance import processes, wire
from tests.conformance.pace import Pace
from tests.conformance.player import MismatchError, Player
from tests.conformance.scenario import Scenario
from tests.support import kubernetes_objects as make
from tests.support.kubernetes import ControlPlane
from tests.support.kubernetes_admin import Admin

PYTHON = shlex.quote(sys.executable)
SERVE = f'cd "$SCRATCH" && exec {PYTHON} -m clusterd serve --platform kubernetes'
# The settings that MindCluster ClusterD is installed with.
ISOLATION_POLICY = """\
enabled: true
separate:
  fault_window_hours: 24
  fault_threshold: 3
release:
  fault_free_hours: 48
"""


def loopback(text: str) -> str:
    if not ipaddress.IPv4Address(text).is_loopback:
        raise ValueError(text)
    return text


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--server-cmd", default=SERVE, help="a shell command; gets KUBECONFIG, POD_IP and SCRATCH")
    add("--scenarios", type=Path, default=Path(__file__).parent / "scenarios", metavar="DIR")
    add("--only", action="append", metavar="GLOB", help="scenario names; may be repeated")
    add("--record", action="store_true", help="write what the server does into the scenarios")
    add("--slow", type=float, default=1, metavar="FACTOR", help="stretch every wait")
    add("--parallel", type=int, metavar="N", help="scenarios at a time (default: all)")
    add("--pod-ip", type=loopback, help="default: a free one of 127.0.0.50-99")
    return parser.parse_args()


def play(scenario: Scenario, player: Player, record: bool) -> tuple[bool, str]:
    started, problem = time.monotonic(), ""
    try:
        player.play(scenario.body["steps"])
    except MismatchError as mismatch:
        problem = str(mismatch)
    except Exception:  # such as unreadable JSON from the server; the others still run
        problem = traceback.format_exc(limit=-3).rstrip()
    finally:
        player.close()
    if record and not problem:
        scenario.body["recorded"] = True
        scenario.save()
    line = f"{'FAIL' if problem else 'pass'} {scenario.name} ({time.monotonic() - started:.1f} s)"
    return not problem, f"{line}\n{textwrap.indent(problem, '    ')}".rstrip()


def run(args: argparse.Namespace, scenarios: list[Scenario], log: Path) -> int:
    """Returns how many scenarios passed."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="conformance-")))
        kubeconfig = stack.enter_context(ControlPlane(home)).kubeconfig
        with closing(Admin(kubeconfig)) as api:
            policy = {"manually_separate_policy.conf": ISOLATION_POLICY}
            api.create(make.config_map("cluster-system", "clusterd-config-cm", policy))
        ip = processes.free_address(args.pod_ip)
        players = []
        for index, scenario in enumerate(scenarios):
            api = stack.enter_context(closing(Admin(kubeconfig)))  # one pool for all is slow
            players.append(Player(api, f"{ip}:{wire.PORT}", index, Pace(args.slow), args.record))
            players[-1].play(scenario.body.get("before_start", []))
        stack.enter_context(processes.server(args.server_cmd, ip, kubeconfig, home / "server", log))
        pool = ThreadPoolExecutor(args.parallel or len(scenarios))
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        pairs = zip(scenarios, players, strict=True)
        passed = 0
        for done in as_completed([pool.submit(play, *pair, args.record) for pair in pairs]):
            ok, report = done.result()
            passed += ok
            print(report, flush=True)
        return passed


def main() -> int:
    args = arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    scenarios = [
        Scenario.load(path)
        for path in sorted(args.scenarios.glob("*.yaml"))
        if any(fnmatch.fnmatch(path.stem, pattern) for pattern in args.only or ["*"])
    ]
    with tempfile.NamedTemporaryFile(prefix="conformance-", suffix=".log", delete=False) as file:
        log, passed = Path(file.name), 0
    try:
        if scenarios:
            passed = run(args, scenarios, log)
    except processes.StartError as error:
        print(error)
    if passed == len(scenarios):
        log.unlink()
    else:
        print(f"the server's output: {log}")
    print(f"{passed}/{len(scenarios)} scenarios pass")
    return 0 if scenarios and passed == len(scenarios) else 1


if __name__ == "__main__":
    sys.exit(main())

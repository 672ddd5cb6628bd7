"""The fork server's process: it imports slow modules once, then forks a process on request.

It runs as a script. Whatever it has started dies with it, and it ends when its launcher does.
It also forks a fork server for each rank, which imports the libraries that the rank was seen to.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
from collections.abc import Iterator
from typing import Any

from clusterd import reaper, watcher

MAX_MESSAGE = 200_000
# A rank's descriptor for its list of imports, and a rank's own fork server's for its orders.
EXTRA = 220
CPUS = "CLUSTERD_RANK_CPUS"  # among an order's variables, the processors to run on
CHECK = "CLUSTERD_RANK_CHECK"  # and that the check comes first
CHECK_MODULE = "clusterd.client.training.check"

Order = dict[str, Any]


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    # Asking CUDA itself whether it is there would make it unusable after a fork.
    through_nvml = "PYTORCH_NVML_BASED_CUDA_CHECK"
    unset = through_nvml not in os.environ
    os.environ.setdefault(through_nvml, "1")
    gc.disable()
    yield
    gc.freeze()
    gc.enable()
    if unset:
        os.environ.pop(through_nvml, None)
    sys.stdout.flush()


def _preload(modules: list[str]) -> None:
    for name in modules:
        try:
            importlib.import_module(name)
        except Exception as error:
            # A script that needs no torch runs all the same.
            if getattr(error, "name", None) != "torch":
                print(f"clusterd: cannot preload {name}: {error}", file=sys.stderr)


def _report_exits(control: socket.socket, children: dict[int, int]) -> None:
    codes = reaper.reap(with_groups=children.values())  # a rank's data loaders end with it
    for key in [key for key, pid in children.items() if pid in codes]:
        with contextlib.suppress(OSError):
            control.send(json.dumps([key, codes[children.pop(key)]]).encode())


def _serve(control: socket.socket) -> tuple[Order, list[int]]:
    """Serves the launcher's orders. Returns only in a forked child."""
    children: dict[int, int] = {}
    servers: set[int] = set()
    signals = reaper.signal_pipe()
    while True:
        ready = select.select([control.fileno(), signals], [], [])[0]
        if signals in ready:
            os.read(signals, 4096)
            _report_exits(control, children)
        if control.fileno() not in ready:
            continue
        try:
            message, descriptors, _, _ = socket.recv_fds(control, MAX_MESSAGE, 8)
        except ConnectionError:
            break
        if not message:
            break
        order = json.loads(message)
        if "signal" in order:
            if pid := children.get(order["key"]):
                os.kill(pid, order["signal"])
        elif pid := os.fork():
            children[order["key"]] = pid
            if "imports" in order:
                servers.add(order["key"])
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            os.close(signal.set_wakeup_fd(-1))
            os.close(signals)
            control.close()
            return order, descriptors
    for key, pid in children.items():
        # A fork server that serves catches this, and ends when it has killed its own children.
        reaper.signal_group(pid, signal.SIGTERM if key in servers else signal.SIGKILL)
    os._exit(0)


def _detach(parent: int) -> None:
    reaper.die_with_parent()
    if os.getppid() != parent:
        os._exit(1)


def _fork(control: socket.socket, handlers: dict[signal.Signals, Any]) -> Order:
    """Returns in each child, with its descriptors in place."""
    reaper.catch_signals()
    parent = os.getpid()
    order, descriptors = _serve(control)
    os.setsid()
    if "imports" not in order:
        _detach(parent)
    for number, handler in handlers.items():
        signal.signal(number, handler or signal.SIG_DFL)
    for descriptor, target in zip(descriptors, order["targets"], strict=True):
        os.dup2(descriptor, target, inheritable=target != EXTRA)
        os.close(descriptor)
    os.environ.update({} if "imports" in order else order["variables"])
    return order


def _reseed() -> None:
    """Reseeds the generators, so that forked ranks do not draw the same numbers."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


def _run(order: Order) -> None:
    argv = order["argv"]
    if cpus := os.environ.pop(CPUS, ""):
        os.sched_setaffinity(0, map(int, cpus.split(",")))
    if os.environ.pop(CHECK, ""):
        check = [sys.executable, "-P", "-m", CHECK_MODULE]
        if os.waitpid(os.posix_spawn(check[0], check, os.environ), 0)[1]:
            print("clusterd: the check did not finish; training starts anyway", file=sys.stderr)
    if order["how"] == "program":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        try:
            os.execvp(argv[0], argv)
        except OSError as error:
            sys.exit(f"clusterd: cannot run {argv[0]}: {error.strerror}")
    _reseed()
    sys.argv = argv
    try:
        with watcher.Watcher():
            if order["how"] == "module":
                runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(argv[0], run_name="__main__")
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename in (__file__, "<frozen runpy>"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


def main(control: int, reserved: str, folder: str, modules: list[str]) -> None:
    reaper.catch_signals()
    line = socket.socket(fileno=os.dup(control))
    os.close(control)
    # Taken now, so that nothing else has these numbers when a child needs them.
    for target in (*json.loads(reserved), EXTRA):
        os.dup2(2, target, inheritable=False)
    sys.path.insert(0, folder)
    with _importing():
        _preload(modules)
        if modules:  # this package is slow to import
            from clusterd.client.launch import imports, rendezvous

            rendezvous.connect_promptly()
    defaults = dict.fromkeys(reaper.CAUGHT) | {signal.SIGINT: signal.default_int_handler}
    order = _fork(line, defaults)
    if "imports" in order:
        line = socket.socket(fileno=os.dup(EXTRA))
        os.dup2(2, EXTRA, inheritable=False)
        with _importing():
            answer, expected = imports.repeat(order["imports"], order["variables"])
        with contextlib.suppress(OSError):
            line.send(json.dumps(answer).encode())
        if "read" not in answer:
            os._exit(0)
        order = _fork(line, {number: signal.getsignal(number) for number in reaper.CAUGHT})
        imports.expect(expected, ["-uP", __file__, "--run", folder, order["how"], *order["argv"]])
    elif EXTRA in order["targets"]:
        imports.Recorder(EXTRA)
    _run(order)


if __name__ == "__main__":
    if sys.argv[1] == "--run":  # a rank that starts over, with nothing imported
        sys.path.insert(0, sys.argv[2])
        _run({"how": sys.argv[3], "argv": sys.argv[4:]})
    else:
        main(int(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:])

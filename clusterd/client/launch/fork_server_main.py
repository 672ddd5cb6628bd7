"""The fork server's process: it imports slow modules once, then forks a process on request.

It runs as a script. Whatever it has started dies with it, and it ends when its launcher does.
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
from typing import Any

from clusterd import reaper

MAX_MESSAGE = 200_000

Order = dict[str, Any]


def _preload(modules: list[str]) -> None:
    # Asking CUDA itself whether it is there would make it unusable after a fork.
    through_nvml = "PYTORCH_NVML_BASED_CUDA_CHECK"
    unset = through_nvml not in os.environ
    os.environ.setdefault(through_nvml, "1")
    gc.disable()
    for name in modules:
        try:
            importlib.import_module(name)
        except Exception as error:
            # A script that needs no torch runs all the same.
            if getattr(error, "name", None) != "torch":
                print(f"clusterd: cannot preload {name}: {error}", file=sys.stderr)
    gc.freeze()
    gc.enable()
    if unset:
        del os.environ[through_nvml]
    sys.stdout.flush()


def _report_exits(control: socket.socket, children: dict[int, int]) -> None:
    codes = reaper.reap(with_groups=children.values())  # a rank's data loaders end with it
    for key in [key for key, pid in children.items() if pid in codes]:
        with contextlib.suppress(OSError):
            control.send(json.dumps([key, codes[children.pop(key)]]).encode())


def _serve(control: socket.socket) -> tuple[Order, list[int]]:
    """Serves the launcher's orders. Returns only in a forked child."""
    children: dict[int, int] = {}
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
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            os.close(signal.set_wakeup_fd(-1))
            os.close(signals)
            control.close()
            return order, descriptors
    for pid in children.values():
        reaper.signal_group(pid, signal.SIGKILL)
    os._exit(0)


def _detach(parent: int) -> None:
    os.setsid()
    reaper.die_with_parent()
    if os.getppid() != parent:
        os._exit(1)
    for number in reaper.CAUGHT:
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _reseed() -> None:
    """Reseeds the generators, so that forked ranks do not draw the same numbers."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


def _run(order: Order, descriptors: list[int]) -> None:
    argv = order["argv"]
    for descriptor, target in zip(descriptors, order["targets"], strict=True):
        os.dup2(descriptor, target)
        os.close(descriptor)
    os.environ.update(order["variables"])
    if order["how"] == "program":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        try:
            os.execvp(argv[0], argv)
        except OSError as error:
            sys.exit(f"clusterd: cannot run {argv[0]}: {error.strerror}")
    _reseed()
    sys.argv = argv
    try:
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
    for target in json.loads(reserved):
        os.dup2(2, target, inheritable=False)
    sys.path.insert(0, folder)
    _preload(modules)
    parent = os.getpid()
    order, descriptors = _serve(line)
    _detach(parent)
    _run(order, descriptors)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:])

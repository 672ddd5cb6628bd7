"""Runs one container's command, and makes sure that none of its processes outlives it.

It adopts the command's orphans, so even a daemon that has left its process group is found. It
kills them all when the command ends or the control socket closes, as it does when `clusterd run`
dies. It is started as a script for every run of a container, so it imports little.
"""

import contextlib
import marshal
import os
import select
import signal
import sys
import threading

if __name__ == "__main__":  # it runs with -S, so the package is not on the path
    sys.path.append(__file__.rsplit("/", 4)[0])

from clusterd import reaper

TERMINATE = b"T"
KILL = b"K"
SIZE_BYTES = 4

_LONGEST_LINE = 65_536
_TAIL_BYTES = 256 * 1024


def main(control: int) -> int:
    os.set_inheritable(control, False)
    size = int.from_bytes(_read_exactly(control, SIZE_BYTES))
    argv, variables, folder, prefix = marshal.loads(_read_exactly(control, size))
    reaper.adopt_orphans()
    pipes = {stream: os.pipe() for stream in (1, 2)}
    leader = os.fork()
    if not leader:
        for stream, (_, inlet) in pipes.items():
            os.dup2(inlet, stream)
        _exec(argv, variables, folder)
    with contextlib.suppress(OSError):  # the child does it too, and may be first
        os.setpgid(leader, leader)
    relays = []
    tail = bytearray()
    for stream, (outlet, inlet) in pipes.items():
        os.close(inlet)
        arguments = (outlet, stream, prefix, tail)
        relays.append(threading.Thread(target=_relay, args=arguments, daemon=True))
        relays[-1].start()
    try:
        os.write(control, b"%d\n" % leader)
        code = _watch(leader, control)
    except OSError:  # nobody holds the other end any more
        code = -signal.SIGKILL
    _kill_descendants(leader)
    for relay in relays:
        relay.join(1)
        while relay.is_alive() and not select.select([control], [], [], 0)[0]:
            relay.join(1)
    if code:
        with contextlib.suppress(OSError), open(control, "wb", closefd=False) as report:
            report.write(tail[-_TAIL_BYTES:])
    return code if code >= 0 else 128 - code


def _read_exactly(source: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += os.read(source, size - len(data)) or os._exit(1)
    return data


def _exec(argv: list[str], variables: dict[str, str], folder: str) -> None:
    try:
        os.setpgid(0, 0)
        reaper.die_with_parent()
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        os.chdir(folder)
        os.execvpe(argv[0], argv, variables)
    except (OSError, ValueError) as error:
        os.write(2, os.fsencode(f"cannot run {argv[0]}: {error}\n"))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _relay(source: int, stream: int, prefix: bytes, tail: bytearray) -> None:
    """Copies output. A slow reader blocks only this container, and a closed one is ignored."""
    with open(source, "rb") as lines:
        while line := lines.readline(_LONGEST_LINE):
            tail += line
            del tail[:-_TAIL_BYTES]
            rest = prefix + line.removesuffix(b"\n") + b"\n"
            with contextlib.suppress(OSError):
                while rest:
                    rest = rest[os.write(stream, rest) :]


def _watch(leader: int, control: int) -> int:
    """Returns the command's exit code, once it has ended or is to be killed."""
    signals = reaper.signal_pipe()
    reaper.catch_signals()
    code = None
    terminating = False
    while True:
        code = reaper.reap().get(leader, code)
        # A shell dies of SIGTERM at once, while its child may still be saving a checkpoint.
        if code is not None and not (terminating and reaper.signal_group(leader, 0)):
            return code
        ready = select.select([control, signals], [], [], None if code is None else 1)[0]
        orders = (os.read(control, 64) or KILL) if control in ready else b""
        if signals in ready and set(os.read(signals, 4096)) - {signal.SIGCHLD}:
            orders += KILL
        if KILL in orders:
            return -signal.SIGKILL if code is None else code
        if TERMINATE in orders:
            terminating = True
            reaper.signal_group(leader, signal.SIGTERM)


def _kill_descendants(leader: int) -> None:
    """Kills children until none is left, since each one's death leaves its own to us."""
    reaper.signal_group(leader, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for child in _children():
                    with contextlib.suppress(OSError):
                        os.kill(child, signal.SIGKILL)
                os.waitpid(-1, 0)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 (pathlib loads slowly)
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1])))

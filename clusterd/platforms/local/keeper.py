"""Runs one container's command, and sees to it that nothing of it outlives the container.

It adopts the command's orphans, so even a daemon that has left its process group is found. It
kills them all when the command ends or the control socket closes, as it does when `clusterd run`
dies. It is started as a script for every run of a container, so it imports little.
"""

import contextlib
import ctypes
import marshal
import os
import select
import signal
import sys
import threading

TERMINATE = b"T"
KILL = b"K"
SIZE_BYTES = 4

_SET_PDEATHSIG = 1
_SET_CHILD_SUBREAPER = 36
_LONGEST_LINE = 65_536
_TAIL_BYTES = 256 * 1024
_prctl = ctypes.CDLL(None).prctl


def die_with_parent() -> None:
    _prctl(_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def main(control: int) -> int:
    os.set_inheritable(control, False)
    size = int.from_bytes(_read_exactly(control, SIZE_BYTES))
    argv, variables, folder, prefix = marshal.loads(_read_exactly(control, size))
    _prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    pipes = {stream: os.pipe() for stream in (1, 2)}
    leader = os.fork()
    if not leader:
        for stream, (_, inlet) in pipes.items():
            os.dup2(inlet, stream)
        _become(argv, variables, folder)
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
        code = 128 + signal.SIGKILL
    _kill_descendants(leader)
    for relay in relays:
        relay.join(1)
        while relay.is_alive() and not select.select([control], [], [], 0)[0]:
            relay.join(1)
    if code:
        with contextlib.suppress(OSError), open(control, "wb", closefd=False) as report:
            report.write(tail[-_TAIL_BYTES:])
    return code


def _read_exactly(source: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += os.read(source, size - len(data)) or os._exit(1)
    return data


def _become(argv: list[str], variables: dict[str, str], folder: str) -> None:
    try:
        os.setpgid(0, 0)
        die_with_parent()
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        os.chdir(folder)
        os.execvpe(argv[0], argv, variables)
    except (OSError, ValueError) as error:
        os.write(2, os.fsencode(f"cannot run {argv[0]}: {error}\n"))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _relay(source: int, stream: int, prefix: bytes, tail: bytearray) -> None:
    """A reader who falls behind holds up this container alone. One who has left, nobody."""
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
    signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    code = None
    terminating = False
    while True:
        code = _reap().get(leader, code)
        # A shell dies of SIGTERM at once, while its child may still be saving a checkpoint.
        if code is not None and not (terminating and _signal_group(leader, 0)):
            return code
        ready = select.select([control, signals], [], [], None if code is None else 1)[0]
        orders = (os.read(control, 64) or KILL) if control in ready else b""
        if signals in ready and set(os.read(signals, 4096)) - {signal.SIGCHLD}:
            orders += KILL
        if KILL in orders:
            return 128 + signal.SIGKILL if code is None else code
        if TERMINATE in orders:
            terminating = True
            _signal_group(leader, signal.SIGTERM)


def _reap() -> dict[int, int]:
    codes = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(ended[1])
            codes[ended[0]] = code if code >= 0 else 128 - code
    return codes


def _signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def _kill_descendants(leader: int) -> None:
    """Each death makes us the parent of the next generation."""
    _signal_group(leader, signal.SIGKILL)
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

"""Notes the libraries that a rank imports, and imports them again as that rank did.

A module takes in variables and other modules' names when it is imported. So the list ends at the
first import that might come out differently if it were done before the script starts.
"""

import atexit
import contextlib
import importlib
import json
import linecache
import operator
import os
import pickle
import random
import re
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

_LIBRARIES = {
    *("torch", "torchdata", "transformers", "accelerate"),
    *("lightning", "lightning_fabric", "pytorch_lightning"),
}
_MAX_BYTES = 100_000  # the list must fit in one order
_PYTHONS_OWN = sysconfig.get_path("stdlib") + os.sep
_OURS = str(Path(__file__).parents[1]) + os.sep

Variables = Mapping[str, str | None]  # None is unset


class Import(NamedTuple):
    module: str
    variables: Variables  # that the script had changed by then
    path: list[str] | None  # `sys.path`, if it had changed that


class UnsafeError(BaseException):
    """It passes a library's own `except Exception`."""


def _is_installed(file: object) -> bool:
    return isinstance(file, str) and ("/site-packages/" in file or "/dist-packages/" in file)


def _changes(before: Mapping[str, str], after: Mapping[str, str]) -> Variables:
    return {name: after.get(name) for name, _ in before.items() ^ after.items()}


def _set(variables: Variables) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _namespace(module: object) -> dict[str, Any]:
    """Does not wake a lazy module, as `vars` would."""
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def _is_patch(name: str, old: object, space: Mapping[str, Any]) -> bool:
    """Not if it is a private value, one that the module changes itself, or one of ours."""
    new = space.get(name)
    if new is old or (name.startswith("_") and not callable(old)):
        return False
    if type(new) is FunctionType and new.__code__.co_filename.startswith(_OURS):
        return False
    source = "".join(linecache.getlines(space.get("__file__") or ""))
    return not re.search(rf"\bglobal .*\b{re.escape(name)}\b", source)


def _generators() -> tuple[object, ...]:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy.random")
    of_numpy = numpy and pickle.dumps(numpy.get_state())
    return random.getstate(), torch and torch.get_rng_state().tolist(), of_numpy


class Recorder:
    """Writes a space as an import begins, and a line as it ends."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._pid, self._room = descriptor, os.getpid(), _MAX_BYTES
        self._variables, self._path = dict(os.environ), list(sys.path)
        self._unseeded = _generators()
        self._remember()
        atexit.register(self._forget)
        # Unlike `__import__` or a finder, this sees every import from its start to its end.
        self._machinery = vars(sys.modules["_frozen_importlib"])
        self._load = self._machinery["_find_and_load"]
        self._machinery["_find_and_load"] = self._watch

    def _remember(self) -> None:
        self._modules = sys.modules.copy()
        spaces = map(_namespace, self._modules.values())
        self._spaces = [(s, s.copy()) for s in spaces if _is_installed(s.get("__file__"))]

    def _forget(self) -> None:
        """Python blanks the modules that are still held at its end, and finalisers then raise."""
        self._modules, self._spaces = {}, []

    def _is_patched(self) -> bool:
        for name, module in sys.modules.copy().items():
            if self._modules.get(name, self) is module or name.startswith(("_", "cython_")):
                continue
            is_made_up = not (_namespace(module).get("__spec__") or "." in name)
            if is_made_up or name in self._modules:
                return True
        return any(
            _is_patch(name, old, now)
            for now, then in self._spaces
            if not all(map(operator.is_, now.copy().values(), then.values()))
            for name, old in then.items()
        )

    def _left_seeds_alone(self, before: tuple[object, ...]) -> bool:
        """An import that draws from a seeded generator shifts the script's numbers."""
        states = list(zip(self._unseeded, before, _generators(), strict=True))
        self._unseeded = tuple(new if old == start else start for start, old, new in states)
        return all(old in (start, new) for start, old, new in states)

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self._descriptor, text.encode())

    def _watch(self, name: str, *rest: object) -> object:
        if name.partition(".")[0] not in _LIBRARIES or name in sys.modules:
            return self._load(name, *rest)
        self._machinery["_find_and_load"] = self._load
        variables, generators = dict(os.environ), _generators()
        path = None if sys.path == self._path else list(map(str, sys.path))
        line = json.dumps(Import(name, _changes(self._variables, variables), path))
        self._room -= len(line)
        if os.getpid() != self._pid or self._room < 0 or self._is_patched():
            return self._load(name, *rest)
        self._write(" ")
        goes_on = True
        try:
            module = self._load(name, *rest)
            if goes_on := self._left_seeds_alone(generators):
                self._write(line)
            return module
        finally:
            self._write("\n")
            if goes_on:
                self._remember()
                self._machinery["_find_and_load"] = self._watch


class _OnlyInstalled:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> None:
        spec = PathFinder.find_spec(name, path)
        file = spec and spec.origin
        if file and not (_is_installed(file) or file.startswith(_PYTHONS_OWN)):
            raise UnsafeError


@contextlib.contextmanager
def _noting_reads(read: set[str]) -> Iterator[None]:
    plain: Any = type(os.environ)
    names, counts = list(os.environ), Counter[str]()

    def get(self: object, name: str) -> Any:
        counts[name] += 1
        return plain.__getitem__(self, name)

    os.environ.__class__ = type(plain.__name__, (plain,), {"__getitem__": get})
    try:
        yield
    finally:
        os.environ.__class__ = plain
    copies = min(counts[name] for name in names)  # a copy of them all says nothing about any
    read.update(counts - Counter(dict.fromkeys(names, copies)))


def _has_threads() -> bool:
    def count() -> int:
        return len(list(Path("/proc/self/task").iterdir()))

    if count() > 1:  # OpenBLAS ends its own at a fork, and starts them again when it needs them
        os.waitpid(os.fork() or os._exit(0), 0)
    return count() > 1


def _repeat_one(entry: Import, variables: Variables) -> set[str]:
    """Returns the names of the variables that were read. After an error the process is spoilt."""
    read: set[str] = set()
    variables = {**variables, **entry.variables}
    before, path = {name: os.environ.get(name) for name in variables}, list(sys.path)
    _set(variables)
    sys.path[:] = entry.path or path
    sys.meta_path.insert(0, _OnlyInstalled)
    with _noting_reads(read):
        module = importlib.import_module(entry.module)
    sys.meta_path.remove(_OnlyInstalled)
    if entry.path:
        sys.path[:] = path
    _set(before)
    torch = sys.modules.get("torch")
    uses_device = torch and (torch.cuda.is_initialized() or torch.xpu.is_initialized())
    file = _namespace(module).get("__file__")
    if uses_device or _has_threads() or (file and not _is_installed(file)):
        raise UnsafeError
    return read


@contextlib.contextmanager
def _in_the_background() -> Iterator[None]:
    """Ranks inherit the priority, so it is lowered only as far as it can be raised again."""
    policy, nice = os.sched_getscheduler(0), os.nice(0)
    streams = {target: os.dup(target) for target in (1, 2)}
    with Path(os.devnull).open("w") as nowhere:
        for target in streams:
            os.dup2(nowhere.fileno(), target)  # the rank has shown the libraries' warnings
    with contextlib.suppress(OSError):
        if policy == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        os.nice(-1)  # fails without the right to come back
        os.nice(11)
    yield
    with contextlib.suppress(OSError):
        if policy == os.SCHED_OTHER:
            os.sched_setscheduler(0, policy, os.sched_param(0))
        os.setpriority(os.PRIO_PROCESS, 0, nice)
    for target, kept in streams.items():
        os.dup2(kept, target)
        os.close(kept)


def repeat(entries: list[Any], variables: Variables) -> tuple[dict[str, object], Variables]:
    """Returns the answer for the launcher, and those of the script's variables that were read."""
    read: set[str] = set()
    expected: dict[str, str | None] = {}
    with _in_the_background():
        for count, entry in enumerate(map(Import._make, entries)):
            try:
                names = _repeat_one(entry, variables)
            except BaseException:
                return {"safe": count}, {}
            read |= names
            expected = {n: entry.variables[n] for n in names & entry.variables.keys()} | expected
    return {"read": sorted(read)}, expected


def expect(variables: Variables, arguments: Sequence[str]) -> None:
    """Starts over in a new interpreter if the script gives a variable another value this time."""
    pending = {os.fsencode(name): value for name, value in variables.items()}
    at_start, folder, putenv, pid = dict(os.environ), Path.cwd(), os.putenv, os.getpid()

    def check(name: Any, value: Any) -> None:
        text = os.fsdecode(value)
        if pending.pop(name, text) != text and os.getpid() == pid:
            os.chdir(folder)
            os.execve(sys.executable, [sys.executable, *arguments], at_start)
        putenv(name, value)

    if pending:
        os.putenv = check

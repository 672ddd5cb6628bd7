"""The standby imports a rank's libraries for its successors, and no script can tell."""

import contextlib
import json
import os
import queue
import signal
import textwrap
import time

import psutil
import pytest

from clusterd.client.launch import fork_server
from tests.support.runs import is_gone, lines_of
from tests.support.waiting import until

PATIENCE = 120
SETTLED = 0.5
# A library knows whether it was imported in the rank's own process.
PREAMBLE = "import os, random, sys\nPID = os.getpid()\n"
SCRIPT = """
import json, os, random, sys, time
{}
names = "torchdata", "lightning"
early = [n for n in names if getattr(sys.modules.get(n), "PID", os.getpid()) != os.getpid()]
with open({!r}, "a") as file:
    print(json.dumps({{"seen": seen, "early": early, "pid": os.getpid()}}), file=file)
time.sleep(1000)
"""


class Standby:
    """With two made-up libraries under the names of real ones. torchdata is always harmless."""

    def __init__(self, folder):
        self.folder, self.codes = folder, []
        self._inbox = queue.SimpleQueue()
        self.write("site-packages/torchdata.py", "def load(): return 'plain'")
        variables = os.environ | {"PYTHONPATH": str(folder / "site-packages")}
        self.server = fork_server.ForkServer(self._inbox.put, variables, str(folder), ["json"])

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(PREAMBLE + textwrap.dedent(text))

    def given(self, script, lightning):
        self.write("site-packages/lightning.py", lightning)
        self.write("train.py", SCRIPT.format(textwrap.dedent(script), str(self.folder / "seen")))

    def until(self, condition):
        def holds():
            with contextlib.suppress(queue.Empty):
                while True:
                    self._inbox.get_nowait()()
            return condition()

        return until(holds, "the standby", PATIENCE)

    def start(self, **variables):
        count = len(lines_of(self.folder / "seen"))
        script, variables = [str(self.folder / "train.py")], {"RANK": "0"} | variables
        self.key = self.server.spawn("script", script, variables, {}, self.codes.append)
        return json.loads(self.until(lambda: lines_of(self.folder / "seen")[count:])[0])

    def learn(self):
        settled, servers = time.monotonic() + 2 * SETTLED, lambda: self.server._for_ranks
        self.until(lambda: time.monotonic() > settled and servers())
        self.until(lambda: all(server.read is not None for server in servers()))

    def kill(self):
        self.codes.clear()
        self.server.signal(self.key, signal.SIGKILL)
        assert self.until(lambda: self.codes) == [-signal.SIGKILL]

    def restarted(self, **variables):
        self.learn()
        self.kill()
        return self.start(**variables)


@pytest.fixture
def standby(tmp_path, monkeypatch):
    monkeypatch.setattr(fork_server, "_SETTLED", SETTLED)
    monkeypatch.chdir(tmp_path)
    with contextlib.closing((standby := Standby(tmp_path)).server):
        yield standby


def test_each_rank_finds_its_libraries_as_it_would_have_imported_them(standby):
    script = """
        before = os.environ.get("CACHE"), os.nice(0), os.sched_getscheduler(0)
        os.environ["CACHE"] = "of " + os.environ["RANK"]
        import lightning, signal
        seen = [*before, *lightning.SEEN, signal.getsignal(signal.SIGTERM).__name__]
    """
    lightning = """
        import signal
        SEEN = os.environ["RANK"], dict(os.environ)["CACHE"]
        signal.signal(signal.SIGTERM, print)
    """
    standby.given(script, lightning)
    first = {rank: standby.start(RANK=rank, MASTER_PORT="1") for rank in "01"}
    standby.learn()
    for rank in "01":
        again = standby.start(RANK=rank, MASTER_PORT="2")
        assert (first[rank]["early"], again["early"]) == ([], ["lightning"])
        assert again["seen"] == first[rank]["seen"]
        assert again["seen"][3:] == [rank, f"of {rank}", "print"]


UNSAFE = {
    "takes a patched function": (
        "torchdata.load = lambda: 'patched'",
        "from torchdata import load; SEEN = load()",
    ),
    "is denied a module": (
        "sys.modules['wave'] = None",
        "try: import wave; SEEN = 'there'\nexcept ImportError: SEEN = 'absent'",
    ),
    "draws from a seeded generator": ("random.seed(1)", "SEEN = random.random()"),
    "starts a thread": (
        "",
        "import threading, time\n"
        "threading.Thread(target=time.sleep, args=[1000], daemon=True).start(); SEEN = 1",
    ),
    "initialises CUDA": (
        "",
        "from unittest.mock import Mock; torch = sys.modules['torch'] = Mock(); SEEN = 1\n"
        "torch.cuda.is_initialized, torch.xpu.is_initialized = lambda: True, lambda: False",
    ),
    "imports the user's code": ("", "try: import mine\nexcept Exception: pass\nSEEN = 1"),
}


@pytest.mark.parametrize("case", UNSAFE)
def test_an_import_that_could_come_out_differently_is_left_to_the_script(standby, case):
    first_line, lightning = UNSAFE[case]
    standby.write("mine.py", "print(PID, file=open('mine', 'a'), flush=True)")
    script = f"import torchdata\n{first_line}\nimport lightning\nseen = lightning.SEEN"
    standby.given(script, lightning)
    first, again = standby.start(), standby.restarted()
    assert (again["early"], again["seen"]) == (["torchdata"], first["seen"])
    assert set(map(int, lines_of(standby.folder / "mine"))) <= {first["pid"], again["pid"]}


@pytest.mark.parametrize("name", ["MASTER_PORT", "CACHE"])
def test_a_variable_that_differs_at_the_restart_reaches_the_library(standby, name):
    script = """
        os.environ["CACHE"] = os.environ["MASTER_PORT"]
        from lightning import SEEN as seen
    """
    standby.given(script, f"SEEN = os.getenv({name!r})")
    standby.start(MASTER_PORT="1")
    assert standby.restarted(MASTER_PORT="2")["seen"] == "2"


def test_an_exit_and_a_restart_do_not_wait_for_the_imports(standby):
    lightning = """
        import time
        if not hasattr(sys, "is_rank"):
            open("importing", "w").close()
            time.sleep(1000)
    """
    standby.given("sys.is_rank = seen = True\nimport lightning", lightning)
    standby.start()
    standby.until((standby.folder / "importing").exists)
    standby.kill()
    assert standby.start()["early"] == []


def test_nothing_outlives_the_launcher_and_a_lost_standby_costs_only_time(standby):
    script = "import lightning, subprocess\nseen = subprocess.Popen(['sleep', '1000']).pid"
    standby.given(script, "")
    standby.start()
    rank = standby.restarted()
    standby.codes.clear()
    psutil.Process(rank["pid"]).parent().kill()
    assert standby.until(lambda: standby.codes) == [-signal.SIGKILL]
    os.kill(rank["seen"], signal.SIGKILL)
    assert standby.start()["early"] == []
    rank = psutil.Process(standby.restarted()["pid"])
    family = *rank.parents()[:2], rank, *rank.children()
    standby.server.close()
    until(lambda: all(map(is_gone, family)), "every process to end", PATIENCE)

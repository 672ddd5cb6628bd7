import signal
import subprocess
import sys

import pytest

# Python drops an exception that is raised in a finalizer, and importing runs many of those.
PRESS_CTRL_C_ON_IMPORT = """
import signal, sys

class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

class Finder:
    def find_spec(self, name, *_):
        if name == module:
            Finalized()
            sys.exit("it went on")

module = sys.argv.pop(1)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
from clusterd.cli import main
main()
"""


@pytest.mark.parametrize(
    "words",
    [
        "clusterd.cli.app --version",
        "clusterd.platforms.local.cluster run job.yaml",
        "clusterd.platforms.local.demo demo",
        "clusterd.cli.server serve",
    ],
)
def test_ctrl_c_while_a_command_loads_ends_it_quietly(words, tmp_path):
    command = [sys.executable, "-c", PRESS_CTRL_C_ON_IMPORT, *words.split()]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert (ended.returncode, ended.stderr) == (-signal.SIGINT, "")

"""Real servers for the tests, installed from conda-forge without root.

python -m tests.support.tools SPEC...    prints the folder that holds the programs
"""

import asyncio
import fcntl
import hashlib
import os
import subprocess
import sys
from pathlib import Path


def _home():
    # Not under $HOME: Postgres refuses to run as root, and another user cannot enter /root.
    home = Path(os.environ.get("CLUSTERD_TEST_TOOLS", f"/var/tmp/clusterd-tools-{os.getuid()}"))
    home.mkdir(mode=0o755, parents=True, exist_ok=True)
    if home.stat().st_uid != os.getuid():
        raise PermissionError(f"{home} belongs to someone else; set CLUSTERD_TEST_TOOLS")
    return home


def _prefix(specs):
    return _home() / hashlib.sha256(" ".join(sorted(specs)).encode()).hexdigest()[:12]


async def _install(specs, prefix):
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(records, prefix, cache_dir=_home() / "cache", show_progress=False)


def programs(*specs):
    """The `bin` folder of an environment with these conda-forge packages."""
    prefix = _prefix(specs)
    if not (prefix / ".complete").exists():
        # In a process of its own: the caller may be inside an event loop.
        subprocess.run([sys.executable, __file__, *specs], check=True, stdout=subprocess.DEVNULL)
    return prefix / "bin"


def main(specs):
    prefix = _prefix(specs)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".complete").exists():
            asyncio.run(_install(specs, prefix))
            (prefix / ".complete").touch()
    print(prefix / "bin", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
    os._exit(0)  # rattler's threads sometimes crash an interpreter that is shutting down

"""A real Postgres on loopback."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.ports import free_port
from tests.support.tools import programs
from tests.support.waiting import until

NOBODY = 65534
# Popen's own `user` would fork this process, which can crash in gRPC's fork handlers.
AS_NOBODY = f"""import os, sys
os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY}); os.execv(sys.argv[1], sys.argv[1:])"""


class Postgres:
    def __init__(self, home, fsync, primary=None):
        self._fsync = "on" if fsync else "off"
        self._home, self._bin, self._port = home, programs("postgresql"), free_port()
        self._names = itertools.count()
        self._as_user = []
        if os.geteuid() == 0:  # Postgres refuses to run as root
            os.chown(home, NOBODY, NOBODY)
            self._as_user = [sys.executable, "-c", AS_NOBODY]
        initdb = [self._bin / "initdb", "-N", "-A", "trust", "-E", "UTF8", "--no-locale"]
        making = [*initdb, "-U", "clusterd", "data"]
        if primary:
            copy = [self._bin / "pg_basebackup", "-N", "-R", "-c", "fast", "-D", "data"]
            making = [*copy, "-d", primary.url("postgres")]
        command = [*self._as_user, *making]
        subprocess.run(command, cwd=home, check=True, capture_output=True)

    def url(self, name):
        return f"postgresql://clusterd@127.0.0.1:{self._port}/{name}"

    def start(self):
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self._port), "-k", ""]
        options += ["-c", f"fsync={self._fsync}"]
        with (self._home / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [*self._as_user, self._bin / "postgres", *options], cwd=self._home, stderr=log
            )
        until(self._answers, "Postgres to start")

    def _answers(self):
        try:
            psycopg.connect(self.url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait(60)

    def new_database(self):
        name = f"test{next(self._names)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@contextmanager
def running(fsync=False, primary=None):
    """Without `fsync` only a crash of the machine loses data, and tests are much quicker."""
    home = Path(tempfile.mkdtemp(prefix="clusterd-postgres-"))
    try:
        server = Postgres(home, fsync, primary)
        server.start()
        try:
            yield server
        finally:
            server.stop()
    finally:
        shutil.rmtree(home)

"""A real Slurm of several nodes, in a network namespace that has only loopback. It takes root."""

import ctypes
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.process import clean_environment
from tests.support.waiting import until

_CLONE_NEWNET = 0x40000000
# Its waits are cut: by default a node is down after 300 s, and a requeued job waits 121 s.
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
SlurmdUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
SlurmdTimeout={slurmd_timeout}
KillWait=5
MessageTimeout=4
ResumeTimeout=600
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
RebootProgram={folder}/bin/note-reboot
NodeName=DEFAULT CPUs=2 Gres=gpu:2
NodeName=n[1-{nodes}] NodeHostname={host} NodeAddr=127.0.0.1 Port=[7001-700{nodes}]
PartitionName=train Nodes=ALL Default=YES State=UP
PartitionName=urgent Nodes=ALL PriorityTier=2 State=UP
"""


@contextmanager
def _only_loopback():
    """This thread, and what it starts meanwhile, can reach nothing else."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as home:
        if libc.unshare(_CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            # With 127.0.0.1 alone, getaddrinfo tells Slurm that the machine has no IPv4.
            subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
            yield Path("/proc/thread-self/ns/net").readlink()
        finally:
            libc.setns(home.fileno(), _CLONE_NEWNET)


class Slurm:
    """Use as a context manager. `folder` is the working folder of its jobs."""

    def __init__(self, nodes=4, slurmd_timeout=10):
        self.nodes = [f"n{number + 1}" for number in range(nodes)]
        self._slurmd_timeout, self._daemons = slurmd_timeout, {}

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
            self._namespace = stack.enter_context(_only_loopback())
            stack.callback(self._stop)
            self._configure()
            self._start_munge()
            self.start_controller()
            for node in self.nodes:
                self.start_node(node)
            until(lambda: {self.state(node) for node in self.nodes} == {"IDLE"}, "idle nodes")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _configure(self):
        folder, host = self.folder, socket.gethostname().partition(".")[0]
        folder.chmod(0o755)  # munged wants that, and so do other users
        for name in ("bin", "state", *self.nodes):
            (folder / name).mkdir()
        facts = {"nodes": len(self.nodes), "slurmd_timeout": self._slurmd_timeout}
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, host=host, **facts))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # it touches none unasked
        # Slurm tells a job of its GPUs only if they are character devices.
        (folder / "gpu0").symlink_to("/dev/null")
        (folder / "gpu1").symlink_to("/dev/zero")
        (folder / "gres.conf").write_text(f"Name=gpu Flags=nvidia_gpu_env File={folder}/gpu[0-1]\n")
        self.program("note-reboot", f"echo >> {folder}/reboots")
        self.program("clusterd", f'exec {sys.executable} -m clusterd "$@"')
        for name in ("munge", "unmunge"):
            self.program(name, f'exec {shutil.which(name)} --socket={folder}/munge "$@"')
        inherited = {k: v for k, v in clean_environment().items() if not k.startswith("SLURM")}
        path = f"{folder}/bin:{os.environ['PATH']}:/usr/sbin"
        self.env = inherited | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": path}

    def program(self, name, script):
        file = self.folder / "bin" / name
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)

    def _start_munge(self):
        key = self.folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        files = (f"--{name}-file={self.folder}/munge.{name}" for name in ("key", "pid", "seed"))
        self.spawn("munged", "munged", "--foreground", f"--socket={self.folder}/munge", *files)

    def spawn(self, name, *command):
        with (self.folder / f"{name}.log").open("a") as log:
            self._daemons[name] = subprocess.Popen(
                command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def end(self, name):
        if daemon := self._daemons.pop(name, None):
            daemon.kill()
            daemon.wait()

    def start_controller(self):
        self.spawn("slurmctld", "slurmctld", "-D")

    def stop_controller(self):
        daemon = self._daemons.pop("slurmctld")
        daemon.terminate()  # it saves its state
        daemon.wait(60)

    def start_node(self, node, *flags):
        self.spawn(node, "slurmd", "-D", "-N", node, *flags)

    def _processes(self):
        """All that was started in the namespace. A slurmstepd leaves its parent at once."""
        for process in psutil.process_iter():
            with suppress(OSError):
                is_inside = Path(f"/proc/{process.pid}/ns/net").readlink() == self._namespace
                if is_inside and process.pid != os.getpid():
                    yield process

    def processes_on(self, node):
        found = set()
        for process in self._processes():
            with suppress(psutil.Error):
                if process.environ().get("SLURMD_NODENAME") == node:
                    parent = process.parent()
                    found |= (
                        {process, parent} if parent and parent.name() == "slurmstepd" else {process}
                    )
        return found

    def lose(self, node, is_silent=False):
        """Kills all on the node. If silent, it only freezes the jobs, and returns them."""
        # Children first, or they would be woken and get SIGHUP as orphans.
        processes = sorted(self.processes_on(node), key=lambda one: (-one.create_time(), -one.pid))
        for how in (psutil.Process.suspend, psutil.Process.kill)[: 2 - is_silent]:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    how(process)
        self.end(node)
        self.end(f"agent-{node}")
        return processes if is_silent else []

    def _stop(self):
        for output in sorted(self.folder.glob("*.out")):
            print(f"--- {output.name}\n{output.read_text()[-6000:]}")
        while left := list(self._processes()):
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        for name in list(self._daemons):
            self.end(name)

    def run(self, *command, **options):
        options = {"cwd": self.folder, "env": self.env, "text": True, "timeout": 60} | options
        return subprocess.run(command, capture_output=True, **options)

    def scontrol(self, *words):
        done = self.run("scontrol", *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def submit(self, script, *flags):
        """`script` is a text, or the words of one command. Returns the job's id."""
        script = script if isinstance(script, str) else shlex.join(map(str, script))
        done = self.run("sbatch", "--parsable", "--open-mode=append", *flags, f"--wrap={script}")
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def _ask(self, *command):
        return self.run(*command, "--noheader").stdout.strip()

    def state(self, node):
        words = self.run("scontrol", "show", "node", node).stdout.split()
        return next((word[6:] for word in words if word.startswith("State=")), "")

    def reason(self, node):
        return self._ask("sinfo", "--partition=train", f"--nodes={node}", "--format=%E")

    def job(self, job, field="State"):
        return self._ask("squeue", "--states=all", f"--jobs={job}", f"--Format={field}:100")

    def await_job(self, job, state, within=120):
        until(lambda: self.job(job) == state, f"job {job} to be {state}", within)

    def output(self, job):
        file = self.folder / f"slurm-{job}.out"
        return file.read_text() if file.exists() else ""

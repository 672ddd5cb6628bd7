"""Runs torchft's replicas, and starts one again as soon as it dies: PYTHON RANKS SCRIPT [ARGS]

torchft listens on every address, so benchmarks/training.py gives this a network of its own.
"""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

PYTHON, RANKS, *JOB = sys.argv[1:]
LIGHTHOUSE = "127.0.0.1:29510"
TUNED = "--heartbeat_timeout_ms=500", "--join_timeout_ms=500", "--quorum_tick_ms=10"
SET_FLAGS, UP = 0x8914, 1


def start(rank):
    variables = {"RANK": str(rank), "WORLD_SIZE": RANKS, "OMP_NUM_THREADS": "1"}
    variables |= {"TORCHFT_LIGHTHOUSE": f"http://{LIGHTHOUSE}", "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.Popen([PYTHON, *JOB], env=os.environ | variables)


def main():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("this is for benchmarks/training.py to start")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
    socket.sethostname("localhost")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    program = Path(PYTHON).with_name("torchft_lighthouse")
    lighthouse = subprocess.Popen([program, f"--bind={LIGHTHOUSE}", "--min_replicas=1", *TUNED])
    replicas = [start(rank) for rank in range(int(RANKS))]
    try:
        while lighthouse.poll() is None:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
            for rank, replica in enumerate(replicas):
                if replica.poll() == -signal.SIGKILL:
                    replicas[rank] = start(rank)
                elif replica.returncode is not None:
                    sys.exit(f"replica {rank} ended with code {replica.returncode}")
    finally:
        for process in (lighthouse, *replicas):
            process.kill()


if __name__ == "__main__":
    main()

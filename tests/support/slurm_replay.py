"""Stand-ins for Slurm's commands. They replay what 22.05.8 printed, with a test's changes."""

import json
import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

RECORDED = Path(__file__).parents[1] / "platforms/slurm/recorded"
# What is asked is answered from a file of that name, and all else is noted as a write.
_COMMAND = """#!/bin/sh
cd "$(dirname "$0")"
[ -e hang ] && exec sleep 60
case "$(basename "$0") $*" in
  "scontrol --version") cat version;;
  "sinfo --json" | "scontrol --json"*" nodes") cat nodes.json;;
  "squeue --json" | "scontrol --json"*" jobs") cat jobs.json;;
  "scontrol show config") echo "ClusterName = test"; echo "RebootProgram = /sbin/reboot";;
  "scontrol --all show "*) cat "$3-$4";;
  *) echo "$*" >> writes; [ "$1" != requeue ] || sed -i s/RUNNING/COMPLETING/ "job-$2";;
esac
"""


def recorded(what):
    return json.loads((RECORDED / f"{what}.json").read_text())[what]


def _number(value):
    return {"set": value is not None, "infinite": False, "number": value or 0}


def as_newer(entry):
    """In the shape of v0.0.40 and later, as Slurm's `data_parser` sources give it."""
    if "job_id" not in entry:
        rest = {key: value for key, value in entry.items() if key != "state_flags"}
        return rest | {"state": [entry["state"].upper(), *entry["state_flags"]]}
    numbers = "array_job_id", "array_task_id", "het_job_id", "preempt_time", "node_count"
    status = entry["exit_code"]
    exit_code = {
        "status": ["ERROR" if status else "SUCCESS"],
        "return_code": _number(None if status & 127 else status >> 8),
        "signal": {"id": _number(status & 127 or None), "name": ""},
    }
    changed = {"job_state": [entry["job_state"]], "exit_code": exit_code}
    return entry | changed | {key: _number(entry[key]) for key in numbers}


class Replay:
    def __init__(self, folder, is_newer=False):
        self.folder, self._is_newer = folder, is_newer
        folder.mkdir()
        for name in ("scontrol", "sinfo", "squeue"):
            (folder / name).write_text(_COMMAND)
            (folder / name).chmod(0o755)
        self.put("version", "slurm 25.05.3" if is_newer else "slurm-wlm 22.05.8")
        self.nodes = {node["name"]: node for node in recorded("nodes")}
        self.jobs = {job["job_id"]: job for job in recorded("jobs")}

    def put(self, name, content):
        draft = self.folder / "draft"
        draft.write_bytes(content if isinstance(content, bytes) else content.encode())
        draft.rename(self.folder / name)

    def show_node(self, name, state, reason=""):
        why = f"   Reason={reason} [root@2027-01-02T06:46:08]\n" * bool(reason)
        self.put(f"node-{name}", f"NodeName={name}\n   State={state} ThreadsPerCore=1\n{why}")

    def publish(self):
        for name, node in list(self.nodes.items())[:10]:
            state = "+".join([node["state"].upper(), *node["state_flags"]])
            self.show_node(name, state, node["reason"])
        for key, job in list(self.jobs.items())[:10]:
            text = (
                f"JobId={key}\n   JobState={job['job_state']}\n   Restarts={job['restart_cnt']}\n"
            )
            self.put(f"job-{key}", f"{text}   StdOut={self.folder}/output\n")
        for what, entries in (("nodes", self.nodes), ("jobs", self.jobs)):
            shaped = [as_newer(one) if self._is_newer else one for one in entries.values()]
            self.put(f"{what}.json", json.dumps({"errors": [], what: shaped}, indent=2))

    @property
    def writes(self):
        file = self.folder / "writes"
        return file.read_text().splitlines() if file.exists() else []

    @contextmanager
    def on_the_path(self):
        self.publish()
        with mock.patch.dict(os.environ, PATH=f"{self.folder}:{os.environ['PATH']}"):
            yield self

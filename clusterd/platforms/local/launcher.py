"""Works out the command, folder and environment of each container."""

import os
import shutil
import sys
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from clusterd.access.credentials import without_credentials
from clusterd.platforms.local.containers import Launch
from clusterd.platforms.local.network import GRPC_PORT, Network
from clusterd.platforms.local.nodes import LocalNode
from clusterd.vendors import owner_of
from clusterd.workloads import environment
from clusterd.workloads.documents import ManifestError
from clusterd.workloads.kinds.ascend_job import AscendJob
from clusterd.workloads.model import Container, Replica, Workload
from clusterd.workloads.policy import whole_number

MAX_PODS = 64  # each has an agent, which is a Python process
MAX_CHIPS = 64

# In place of the sshd of an MPI worker, which would open this machine to logins.
_IDLE = (sys.executable, "-IS", "-c", "import signal; signal.pause()")


def check_runnable(workload: Workload, command: Sequence[str]) -> None:
    """Raises `ManifestError` if this machine cannot run the job."""
    if workload.size > MAX_PODS:
        raise ManifestError(f"asks for {workload.size:,} pods; one machine runs up to {MAX_PODS}")
    if workload.chips_per_pod > MAX_CHIPS:
        raise ManifestError(f"asks for more than {MAX_CHIPS} devices in a pod")
    if len({role.resource for role in workload.roles if role.chips}) > 1:
        raise ManifestError("its roles ask for different kinds of device; use one kind")
    if workload.job.runs_in_waves():
        raise ManifestError("has more completions than parallelism; make them equal")
    if command:
        return
    roles = (role for role in workload.roles if not workload.only_hosts(role))
    for container in (one for role in roles for one in role.containers):
        if not container.command:
            problem = "has no `command`, and images are not run"
        elif not _may_exist(container):
            problem = f"runs {container.command[0]}, which this machine lacks"
        else:
            continue
        advice = "give a command after `--`"
        raise ManifestError(f"container {container.name} {problem}; {advice}", container.line)


def _may_exist(container: Container) -> bool:
    program = container.command[0]
    if "$(" in program or any(one.name == "PATH" for one in container.variables):
        return True
    return bool(shutil.which(_folder(container) / program if "/" in program else program))


def _folder(container: Container) -> Path:
    folder = Path(container.working_dir).absolute()
    return folder if os.access(folder, os.X_OK) else Path.cwd()


@dataclass(frozen=True)
class Launcher:
    workload: Workload
    network: Network
    nodes: Mapping[str, LocalNode]
    command: Sequence[str]  # in place of the containers' own
    variables: Mapping[str, str]  # beyond this process's own
    stdout: int
    rank_table: Path
    job_uid: str = field(default_factory=lambda: str(uuid.uuid4()))

    def launches(
        self, replica: Replica, pod_uid: str, node: str, devices: tuple[str, ...]
    ) -> list[Launch]:
        network, workload = self.network, self.workload
        place = environment.Placement(
            job_uid=self.job_uid,
            pod_uid=pod_uid,
            pod_ip=network.pod_address(workload.replicas.index(replica)),
            node=node,
            node_ip=self.nodes[node].address,
            devices=devices,
            leader_ip=network.pod_address(0),
            leader_port=network.leader_port,
            server_ip=network.server,
        )
        stand_ins = self._defaults(replica, place)
        place = replace(place, address_of=network.pod_address, stand_ins=stand_ins)
        defaults = {"PYTHONUNBUFFERED": "1", **without_credentials(os.environ), **stand_ins}
        launches = []
        for container in replica.role.containers:
            own = environment.container_variables(workload, replica, container, place)
            words = [environment.expand(word, own) for word in container.command + container.args]
            variables = defaults | own | self._machine_variables(replica, place)
            several = len(replica.role.containers) > 1
            launches.append(
                Launch(
                    argv=list(_IDLE)
                    if workload.only_hosts(replica.role)
                    else list(self.command) or words,
                    variables=variables,
                    folder=str(Path.cwd() if self.command else _folder(container)),
                    label=f"{replica.name}/{container.name}" if several else replica.name,
                    stdout=self.stdout,
                )
            )
        return launches

    def client_patience(self, replica: Replica) -> float | None:
        values = (
            whole_number(variable.value)
            for container in replica.role.containers
            for variable in container.variables
            if variable.name == "MINDIO_WAIT_MINDX_TIME"
        )
        return next(values, None)

    def _defaults(self, replica: Replica, place: environment.Placement) -> dict[str, str]:
        """Gives every kind the operator's variables, as start scripts do on a cluster."""
        found = {"HOSTNAME": replica.name, "MINDX_TASK_ID": place.job_uid, **self.variables}
        if not isinstance(self.workload.job, AscendJob) or len(replica.role.containers) == 1:
            found |= environment.operator_variables(self.workload, replica, place)
        return found

    def _machine_variables(self, replica: Replica, place: environment.Placement) -> dict[str, str]:
        """Returns the variables that describe this machine. A manifest cannot override them."""
        found = {"MINDX_SERVER_IP": place.server_ip}
        if self.network.grpc_port != GRPC_PORT or "CLUSTERD_GRPC_PORT" in os.environ:
            found["CLUSTERD_GRPC_PORT"] = str(self.network.grpc_port)
        if self.workload.chips_per_pod:
            found["RANK_TABLE_FILE"] = str(self.rank_table)
        real = "" if self.nodes[place.node].virtual else ",".join(place.devices)
        vendor = owner_of(replica.role.resource)
        # An empty list hides every GPU from a pod on a virtual node. Ascend's runtime gets none.
        if vendor and vendor.visible_devices_variable and (real or not replica.role.is_ascend):
            found |= {vendor.visible_devices_variable: real, **vendor.environment}
        return found

from collections.abc import Iterator, Sequence

from msgspec import field

from clusterd.core.model.pods import Controller
from clusterd.kubeclient.objects import Meta, Resource
from clusterd.workloads.kinds._base import Invalid, JobObject, Member
from clusterd.workloads.kinds._kubeflow import LABELS, KubeflowJob, KubeflowSpec, ReplicaSpec
from clusterd.workloads.roles import Role, number_at_end

_HOST_FILE, _SSH_OPTIONS = "/etc/mpi/hostfile", "-o ConnectionAttempts=10"


class _Spec(KubeflowSpec):
    roles: dict[str, ReplicaSpec] = field(default_factory=dict, name="mpiReplicaSpecs")
    slots_per_worker: int = 1
    mpi_implementation: str = "OpenMPI"
    run_launcher_as_worker: bool = False


class MpiJob(KubeflowJob):
    """It owns its workers, and a batch Job that owns the launcher."""

    resource = Resource("MPIJob", "/apis/kubeflow.org/v2beta1", "mpijobs")
    restart_policies = ("Never", "OnFailure")
    keeps_failed_pods = True  # the launcher's

    spec: _Spec = field(default_factory=_Spec)

    @classmethod
    def job_named_by(cls, pod: Meta) -> str:
        is_ours = pod.labels.get(f"{LABELS}operator-name") == "mpi-operator"
        return pod.labels.get(f"{LABELS}job-name", "") if is_ours else ""

    def locate(self, pod: Meta) -> tuple[str, int | None]:
        """Goes by a worker's name, since `runLauncherAsWorker` shifts the index in its label."""
        role = pod.labels.get(f"{LABELS}job-role", "")
        return role, 0 if role == "launcher" else number_at_end(pod.name)

    def is_gang(self, has_group: bool, labelled: bool) -> bool:
        return not any(role.template.spec.discovers_hosts for role in self.declared_roles())

    def controller_behaviour(
        self, children: Sequence[JobObject] = (), owner: JobObject | None = None
    ) -> Controller:
        """A failed worker stays until it is deleted, and meanwhile the launcher fails the job."""
        return Controller(judges_failures=True, backs_off=True, host_roles=frozenset({"worker"}))

    def validation_errors(self) -> Iterator[Invalid]:
        launcher = self.spec.roles.get("Launcher")
        if launcher is None:
            cause, fix = "The MPIJob has no launcher", "Add the role Launcher, with one replica"
            yield Invalid(self.spec, "mpiReplicaSpecs", cause, fix)
        elif launcher.replicas != 1:
            cause = f"The launcher has {launcher.replicas} replicas"
            yield Invalid(launcher, "replicas", cause, "Give it 1")

    def default_restart_policy(self, role: Role) -> str:
        return "OnFailure" if role.name == "Launcher" else "Never"

    def fails_on_crash(self, role: Role) -> bool:
        return role.name == "Launcher" and self.restart_limit() == 0

    def pod_name(self, job: str, role: Role, index: int) -> str:
        return f"{job}-launcher" if role.name == "Launcher" else f"{job}-worker-{index}"

    def variables(self, pod: Member) -> dict[str, object]:
        if not pod.is_first:
            return {}
        found: dict[str, object] = {"K_MPI_JOB_ROLE": pod.role.name.lower()}
        if pod.role.name != "Launcher":
            return found
        slots = self.spec.slots_per_worker
        match self.spec.mpi_implementation:
            case "OpenMPI":
                found["OMPI_MCA_orte_keep_fqdn_hostnames"] = "true"
                found["OMPI_MCA_orte_default_hostfile"] = _HOST_FILE
                found["OMPI_MCA_orte_set_default_slots"] = slots
                found["OMPI_MCA_plm_rsh_args"] = _SSH_OPTIONS
            case "Intel":
                found["I_MPI_HYDRA_HOST_FILE"] = _HOST_FILE
                found["I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS"] = _SSH_OPTIONS
                found["I_MPI_PERHOST"] = slots
            case "MPICH":
                found["HYDRA_HOST_FILE"] = _HOST_FILE
                found["HYDRA_LAUNCH_EXTRA_ARGS"] = _SSH_OPTIONS
        if not self.spec.run_launcher_as_worker:
            found |= {"NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}
        return found

"""Operators that no package offers, played after their source. They use nothing of clusterd's."""

from tests.support.operators.job_set import JobSets, TrainJobs
from tests.support.operators.kubeflow import MpiJobs, Mpirun, PyTorchJobs
from tests.support.operators.kueue import Kueue
from tests.support.operators.leader_worker_set import LeaderWorkerSets
from tests.support.operators.ray import RayClusters, RayJobs

OPERATORS = (
    JobSets,
    TrainJobs,
    PyTorchJobs,
    MpiJobs,
    Mpirun,
    Kueue,
    LeaderWorkerSets,
    RayClusters,
    RayJobs,
)
CRDS = [
    (*played.kind[0].split("/"), f"{played.kind[1].lower()}s", played.kind[1], True)
    for played in (TrainJobs, MpiJobs, LeaderWorkerSets, RayClusters, RayJobs)
]

"""Lint and the server derive the same job from every manifest, in whatever order it is seen."""

import copy
import itertools
import json
from pathlib import Path
from random import Random

import msgspec
import pytest
import yaml

from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.pods import RoleSize
from clusterd.core.model.policy import Eviction, FaultFilter
from clusterd.lint import check
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.jobs import JobWatch
from clusterd.platforms.kubernetes.pods import PodWatch
from clusterd.workloads.documents import read_documents
from clusterd.workloads.kinds import KINDS
from clusterd.workloads.manifests import load_workload, manifests_in
from clusterd.workloads.policy import cluster_default
from tests.support.controllers import created_for
from tests.support.recording_engine import RecordingEngine

ROOT = Path(__file__).parents[2]
SAMPLES = Path(__file__).with_name("samples")
OWN = [*SAMPLES.iterdir(), *ROOT.glob("examples/*.yaml"), ROOT / "clusterd/client/example/job.yaml"]
OWN += [ROOT / "clusterd/platforms/local/showcase.yaml"]


async def watched(objects):
    """Feeds the server's real watches. Returns the job's last spec, and its pods by name."""
    engine = RecordingEngine()
    cluster = Cluster(None, engine, 1)
    informers = {("v1", "Pod"): cluster.pods}
    informers["scheduling.volcano.sh/v1beta1", "PodGroup"] = cluster.groups
    for informer in informers.values():
        informer.listed.set()
    for kind, informer in cluster.kinds.items():
        informers[kind.resource.prefix.removeprefix("/apis/"), kind.resource.kind] = informer
    pods = PodWatch(cluster)
    jobs = JobWatch(cluster, pods, None, Rescheduling.OFF)  # it judges as under `all`
    await jobs.start()
    await pods.start()
    for one in objects:
        informers[one["apiVersion"], one["kind"]]._take(msgspec.Raw(json.dumps(one).encode()))
    told = (pods.told(one.pod.uid) for one in engine.events if isinstance(one, events.PodSeen))
    seen = {pod.name: pod for pod in told if pod}
    known = {one.spec.id for one in engine.events if isinstance(one, events.JobSeen)}
    (spec,) = filter(None, map(jobs.spec_of, known))
    return spec, seen


def created(path):
    objects = [one for one in yaml.safe_load_all(path.read_text()) if one]
    (job,) = (one for one in objects if one["kind"] in {kind.resource.kind for kind in KINDS})
    return created_for(job, *(one for one in objects if one["kind"].endswith("Runtime")))


def orders(made):
    """Every order of the job, its PodGroup and its pods, with the pods both ways, and some more."""
    every = made.pods + made.others
    for pods in (every, every[::-1]):
        for parts in itertools.permutations([made.owners, made.groups, pods]):
            yield [one for part in parts for one in part]
    everything = [*made.owners, *made.groups, *every]
    for seed in range(10):
        yield Random(seed).sample(everything, len(everything))


async def assert_agreement(path):
    documents, made = read_documents(path), created(path)
    workload = manifests_in(documents)[0].workload(documents, cluster_default(True))
    linted = workload.spec("", workload.pods_needed)
    expected = {one.name: workload.new_pod(one, "", "") for one in workload.replicas}
    for order in orders(made):
        spec, pods = await watched(order)
        assert (spec.policy, spec.size, spec.roles) == (linted.policy, linted.size, linted.roles)
        assert (spec.kind, spec.name) == (linted.kind, linted.name) or made.groups
        assert spec.controller == workload.controller
        members = {name: pod for name, pod in pods.items() if pod.job == spec.id}
        assert members.keys() == expected.keys()
        for name, pod in members.items():
            assert (pod.wants, pod.resource) == (expected[name].wants, expected[name].resource)
            assert (pod.never_leads, pod.role) == (expected[name].never_leads, expected[name].role)
            assert pod.rank == (expected[name].rank if made.pods_are_numbered else None)
    if made.groups:
        early = (await watched([*made.owners, *made.groups]))[0].policy
        # Only its pods say how many of a Deployment's replicas must start together.
        assert msgspec.structs.replace(early, is_gang=linted.policy.is_gang) == linted.policy


@pytest.mark.parametrize("path", sorted(OWN), ids=lambda path: path.stem)
async def test_our_own_manifests(path):
    await assert_agreement(path)


@pytest.mark.shared
async def test_real_manifests(shared):
    paths = sorted((shared / "data/jobs").glob("*.yaml"))
    assert len(paths) == 10
    for path in paths:
        await assert_agreement(path)


@pytest.mark.parametrize(
    ("sample", "eviction", "roles", "ranks"),
    [
        ("ascend_job", Eviction.GRACE, [(2, 8)], [None, 0, 1]),
        ("batch_job", Eviction.GRACE, [(3, 2)], [0, 1, 2]),
        ("job_set", Eviction.FORCE, [(1, 1), (4, 4)], [0, 1, 2, 3, 4]),
        ("leader_worker_set", Eviction.OFF, [(2, 8), (4, 8)], [0, 1, 2, 3, 4, 5]),
        ("mpi_job", Eviction.OFF, [(1, 0), (2, 8)], [0, 1, 2]),
        ("train_job", Eviction.OFF, [(4, 8)], [0, 1, 2, 3]),
        ("pytorch_job", Eviction.FORCE, [(1, 0), (2, 8)], [0, 1, 2]),
        ("replica_set", Eviction.FORCE, [(2, 1)], [0, 1]),
        ("roles_disagree", Eviction.OFF, [(1, 1), (1, 1)], [0, 1]),
        ("stateful_set", Eviction.FORCE, [(3, 2)], [0, 1, 2]),
        ("volcano_job", Eviction.FORCE, [(1, 2), (2, 8)], [None, 0, 1, 2]),
    ],
)
def test_what_they_agree_on(sample, eviction, roles, ranks):
    workload = load_workload(SAMPLES / f"{sample}.yaml")
    assert workload.policy.eviction is eviction
    assert workload.spec("", 0).roles == tuple(RoleSize(*role) for role in roles)
    assert [replica.rank for replica in workload.replicas] == ranks
    assert workload.resource


def test_lint_reports_roles_that_disagree():
    found = check(read_documents(SAMPLES / "roles_disagree.yaml"))
    assert [one.line for one in found if one.rule == 20] == [19, 20]


async def test_a_job_known_only_by_its_pod_group_and_pods():
    made = created(SAMPLES / "roles_disagree.yaml")
    for order in itertools.permutations([*made.groups, *made.pods]):
        spec, _ = await watched(order)
        assert (spec.policy.eviction, spec.policy.pod_rescheduling) == (Eviction.OFF, True)
        assert spec.policy.filters == (FaultFilter(30, code="A"), FaultFilter(10, code="B"))
        assert spec.roles == ()


async def test_a_pod_of_another_namespace_has_no_say():
    made = created(SAMPLES / "roles_disagree.yaml")
    made.pods[1]["metadata"]["namespace"] = "other"
    assert (await watched([*made.groups, *made.pods]))[0].policy.eviction is Eviction.FORCE


async def test_a_pod_does_not_change_the_policy_of_a_job_whose_templates_are_known():
    made = created(SAMPLES / "stateful_set.yaml")
    odd = copy.deepcopy(made.pods[0])
    odd["metadata"]["labels"]["fault-scheduling"] = "off"
    for order in itertools.permutations([*made.owners, odd]):
        assert (await watched(order))[0].policy.eviction is Eviction.FORCE


async def test_a_label_that_only_the_pods_carry_opts_the_job_in():
    made = created(SAMPLES / "stateful_set.yaml")
    made.owners[0]["metadata"]["labels"] = {}
    for pod in made.pods:
        pod["metadata"]["labels"]["fault-scheduling"] = "grace"
    for order in orders(made):
        assert (await watched(order))[0].policy.eviction is Eviction.GRACE


async def test_no_two_pods_share_a_rank_after_a_leader_worker_set_has_grown():
    job = yaml.safe_load((SAMPLES / "leader_worker_set.yaml").read_text())
    before = created_for(job)
    job["spec"]["replicas"] = 3
    after = created_for(job)
    after.owners[0]["metadata"]["resourceVersion"] = "2"
    spec, pods = await watched([*before.owners, *before.pods, *after.owners, *after.pods[6:]])
    assert sorted(pod.rank for pod in pods.values()) == list(range(spec.size)) == list(range(9))

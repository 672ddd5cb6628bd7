"""Rescheduling on a real control plane, by a server that runs as the Helm chart would run it."""

import copy
import json
from contextlib import contextmanager

import httpx
import pytest

from clusterd.platforms.kubernetes.taints import TAINT
from tests.support import kubernetes_objects as make
from tests.support.agents import append, noded
from tests.support.chart import apply, collection
from tests.support.kubernetes_cluster import (
    Agent,
    WholeCluster,
    gpu_node,
    indexed_job,
    owned_by,
    pod_of,
    replicated,
    template,
    workload,
)
from tests.support.kubernetes_server import ChartServer
from tests.support.waiting import until

CAP = 3
SETTINGS = {"isolation_cap": CAP, "isolation_rate": 1000, "probation": 0.5, "widen_to_job": 600}
WHOLE = {"fault-scheduling": "grace"}
ONE_POD = WHOLE | {"pod-rescheduling": "on"}
EXCUSED = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
XID_79 = "NVRM: Xid (PCI:0000:01:00): 79, pid=1, GPU has fallen off the bus."
PLUGIN_CONFIG = "tiers:\n- plugins:\n  - name: gang\n  - name: volcano-npu_v6.0.0_linux-x86_64\n"


class Scene:
    """One test's namespace and nodes."""

    def __init__(self, plane, server, space):
        self.plane, self.admin, self.server, self.space = plane, plane.admin, server, space
        self.nodes, self._objects = [], []

    def add_nodes(self, count, **fields):
        for _ in range(count):
            self.nodes.append(f"{self.space}-n{len(self.nodes)}")
            self.admin.create(gpu_node(self.nodes[-1], self.space, **fields))

    def submit(self, body):
        self._objects.append(self.plane.submit(body))
        return self._objects[-1]

    def change(self, body, patch, part=""):
        url = f"{collection(body)}/{body['metadata']['name']}{part}"
        headers = {"Content-Type": "application/merge-patch+json"}
        self.admin.http.patch(url, json=patch, headers=headers).raise_for_status()

    def remove(self, body):
        url = f"{collection(body)}/{body['metadata']['name']}"
        self.admin.http.delete(url, params={"propagationPolicy": "Background"})

    def clear(self):
        self.plane.kubelet.hung.clear()
        for body in self._objects:
            self.remove(body)
        for node in self.nodes:
            self.admin.delete("Node", None, node)

    def running(self):
        """Pods by UID."""
        return {
            pod["metadata"]["uid"]: pod
            for pod in self.admin.items("Pod", self.space)
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        }

    def runs(self, count, job="train"):
        """The pods in the order of their names, once the server too sees the job run."""
        until(lambda: len(self.running()) == count and self.job(job).get("status") == "running")
        return sorted(self.running().values(), key=name_of)

    def job(self, name="train"):
        return self.server.get(f"/api/v1/jobs/{self.space}/{name}")

    def ranks(self, job="train"):
        return {pod["name"]: pod["rank"] for pod in self.job(job).get("pods", ())}

    def incidents(self, job="train"):
        return self.server.get(f"/api/v1/incidents?job={self.job(job)['id']}")["items"]

    def incident(self, job="train", **wanted):
        """The job's only one, once it is as wanted."""
        until(lambda: any(wanted.items() <= one.items() for one in self.incidents(job)))
        [incident] = self.incidents(job)
        return incident

    def agent(self, node):
        return Agent(self.server.grpc, node)

    def break_under(self, pod):
        self.agent(node_of(pod)).report(0)

    @contextmanager
    def keeping(self, pod, why):
        """Admission denies the deletion of pods in this namespace meanwhile."""
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        check = {"expression": f"request.namespace != '{self.space}'", "message": why}
        specs = {
            "validatingadmissionpolicies": {
                "matchConstraints": {"resourceRules": [rule | {"operations": ["DELETE"]}]},
                "validations": [check],
            },
            "validatingadmissionpolicybindings": {
                "policyName": self.space,
                "validationActions": ["Deny"],
            },
        }
        http, api = self.admin.http, "/apis/admissionregistration.k8s.io/v1"
        for plural, spec in specs.items():
            body = {"metadata": {"name": self.space}, "spec": spec}
            http.post(f"{api}/{plural}", json=body).raise_for_status()
        try:
            url = f"/api/v1/namespaces/{self.space}/pods/{name_of(pod)}"
            until(lambda: why in http.delete(url, params={"dryRun": "All"}).text)
            yield
        finally:
            for plural in specs:
                http.delete(f"{api}/{plural}/{self.space}")

    def deletes(self, status=200):
        """The server's DELETE requests, as the API server has logged them."""
        return [
            entry
            for entry in self.plane.audit("delete", "pods")
            if entry["objectRef"]["namespace"] == self.space
            and status in (None, entry["responseStatus"]["code"])
        ]

    def deleted(self):
        return sorted(entry["objectRef"]["name"] for entry in self.deletes(None))

    def taints(self, node):
        return self.admin.get("Node", None, node)["spec"].get("taints", [])

    def tainted(self):
        nodes = self.admin.items("Node", labels=f"pool={self.space}")
        return {name_of(node) for node in nodes if TAINT in node["spec"].get("taints", [])}

    def events(self, name):
        query = {"fieldSelector": f"involvedObject.name={name},source=clusterd"}
        events = self.admin.http.get("/api/v1/events", params=query).json()["items"]
        mine = (e for e in events if e["metadata"]["namespace"] in (self.space, "default"))
        return [(event["reason"], event["message"]) for event in mine]

    def record(self, namespace, name, key):
        found = self.admin.get("ConfigMap", namespace, name)
        return json.loads(found["data"][key] or "{}") if found else {}

    def history(self):
        return self.record("mindx-dl", "job-reschedule-reason", "recent-reschedule-records")

    def retries(self):
        return self.record("volcano-system", "vcjob-fault-npu-cm", "remain-retry-times")


def name_of(body):
    return body["metadata"]["name"]


def uid_of(body):
    return body["metadata"]["uid"]


def node_of(pod):
    return pod["spec"]["nodeName"]


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with WholeCluster(tmp_path_factory.mktemp("plane")) as plane:
        plane.admin.create(make.namespace("volcano-system"))
        yield plane


@pytest.fixture(scope="module")
def server(plane, tmp_path_factory):
    server = ChartServer(tmp_path_factory.mktemp("server"), plane)
    yield server
    server.stop()


@pytest.fixture
def scene(plane, server, space, request):
    server.use(getattr(request, "param", "on"), **SETTINGS)
    scene = Scene(plane, server, space)
    yield scene
    scene.clear()
    assert "Traceback" not in server.log


def test_a_real_agents_fault_moves_one_pod_of_an_indexed_job(scene, tmp_path):
    foreign = {"key": "site/slow", "value": "disk", "effect": "PreferNoSchedule"}
    scene.add_nodes(4, taints=[foreign])
    scene.submit(indexed_job(scene.space, 3, ONE_POD))
    first, victim, last = scene.runs(3)
    node, log = node_of(victim), tmp_path / "kernel.log"
    log.touch()
    virtual = ("--virtual-devices", 2, "--virtual-resource", "nvidia.com/gpu", "--kernel-log", log)
    with noded("--server", scene.server.grpc, "--node", node, "--state-dir", tmp_path, *virtual):
        until(lambda: scene.server.get(f"/api/v1/nodes/{node}").get("health") == "healthy")
        append(log, XID_79)
        incident = scene.incident(outcome="recovered")

    after = scene.runs(3)
    assert [uid_of(after[0]), uid_of(after[2])] == [uid_of(first), uid_of(last)]
    assert name_of(after[1]).startswith("train-1-")
    assert node_of(after[1]) != node
    assert "unknown which devices" in incident["reason"]
    assert scene.taints(node) == [foreign, TAINT]

    [delete] = scene.deletes(None)
    assert delete["requestObject"]["preconditions"] == {"uid": uid_of(victim)}
    assert "gracePeriodSeconds" not in delete["requestObject"]
    [taint] = [e for e in scene.plane.audit("patch", "nodes") if e["objectRef"]["name"] == node]
    assert taint["requestObject"]["metadata"]["resourceVersion"]
    assert taint["requestReceivedTimestamp"] < delete["requestReceivedTimestamp"]
    assert scene.events(name_of(victim)) == [("Evict", incident["reason"])]
    [(reason, message)] = scene.events(node)
    assert (reason, "79" in message) == ("Isolated", True)

    record = scene.history()[f"{scene.space}/train"]
    assert record["TotalRescheduleTimes"] == 1
    assert record["RescheduleRecords"][0]["ReasonOfTask"] == [
        {
            "RescheduleReason": "CardUnhealthy",
            "PodName": name_of(victim),
            "NodeName": node,
            "NodeRankIndex": "1",
        }
    ]
    journal = scene.server.get(f"/api/v1/journal?job={scene.job()['id']}")["items"]
    assert not [entry for entry in journal if entry["kind"] == "refusal"]


def test_deletions_that_waited_for_a_frozen_api_server_stop_for_a_pause_or_a_cleared_fault(scene):
    scene.add_nodes(3)
    for name in ("broken", "cured"):
        scene.submit(replicated("StatefulSet", scene.space, 1, {"fault-scheduling": "force"}, name))
    pods = until(lambda: len(running := scene.running()) == 2 and running)
    until(lambda: all(scene.job(name).get("status") == "running" for name in ("broken", "cured")))
    broken, cured = sorted(pods.values(), key=name_of)

    def order(what):
        url = f"{scene.server.url}/api/v1/{what}"
        httpx.post(url, json={"reason": "test"}, trust_env=False).raise_for_status()

    with scene.plane.frozen():
        for pod, name in ((broken, "broken"), (cured, "cured")):
            scene.break_under(pod)
            scene.incident(name, action="reschedule-job")
        scene.agent(node_of(cured)).report()
        order("pause")
    try:
        scene.incident("cured", outcome="cleared", action="none")
        until(lambda: "has paused" in scene.incident("broken")["needs_person"])
        assert scene.deleted() == []
    finally:
        order("resume")
    scene.incident("broken", outcome="recovered")
    assert scene.deleted() == ["broken-0"]
    assert scene.job("cured")["reschedulings"] == 0


def server_may_delete_pods(scene):
    user = f"system:serviceaccount:mindx-dl:{scene.server.release.server.pod['serviceAccountName']}"
    review = {"spec": {"user": user, "resourceAttributes": {"verb": "delete", "resource": "pods"}}}
    url = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return scene.admin.http.post(url, json=review).json()["status"]["allowed"]


def test_a_second_fault_joins_the_round_and_a_replacements_fault_starts_another(scene):
    scene.add_nodes(5)
    scene.submit(replicated("StatefulSet", scene.space, 3, ONE_POD))
    leader, first, second = scene.runs(3)
    scene.plane.kubelet.hung.add(node_of(first))
    scene.break_under(first)
    until(scene.deleted)
    scene.break_under(second)
    until(lambda: len(scene.deleted()) == 2)
    scene.admin.delete("Pod", scene.space, "train-1")
    scene.incident(outcome="recovered")
    assert scene.job()["reschedulings"] == 1

    scene.add_nodes(1)
    scene.break_under(scene.runs(3)[1])
    until(lambda: scene.job()["reschedulings"] == 2 and len(scene.deleted()) == 3)
    pods = scene.runs(3)
    assert (uid_of(pods[0]), scene.deleted()) == (uid_of(leader), ["train-1", "train-1", "train-2"])
    assert scene.tainted().isdisjoint(map(node_of, pods))


def test_a_sigkill_between_the_decision_and_the_delete_deletes_once(scene):
    scene.add_nodes(3)
    scene.submit(replicated("StatefulSet", scene.space, 2, ONE_POD))
    _, victim = scene.runs(2)
    role = scene.server.release.find("ClusterRole")
    narrow = copy.deepcopy(role)
    narrow["rules"] = [rule for rule in role["rules"] if rule["verbs"] != ["delete"]]
    apply(scene.plane, narrow)
    until(lambda: not server_may_delete_pods(scene))
    scene.plane.kubelet.hung.add(node_of(victim))
    try:
        scene.break_under(victim)
        until(lambda: scene.deletes(403) and scene.events(node_of(victim)))
        scene.server.stop()
    finally:
        apply(scene.plane, role)
    assert not scene.deletes()

    scene.server.start()
    until(lambda: scene.events("train-1"))
    scene.server.stop()  # and again, while the pod is terminating
    scene.server.start()
    scene.break_under(victim)
    scene.admin.delete("Pod", scene.space, "train-1")
    scene.incident(outcome="recovered")
    assert len(scene.deletes()) == len(scene.events("train-1")) == 1
    assert scene.job()["reschedulings"] == 1
    assert len(scene.history()[f"{scene.space}/train"]["RescheduleRecords"]) == 1
    assert [reason for reason, _ in scene.events(node_of(victim))] == ["Isolated"]


def test_faults_that_healed_cause_nothing_after_a_restart_and_a_stray_taint_goes(scene):
    scene.add_nodes(3)
    *healed, stray = scene.nodes
    for node in healed:
        scene.agent(node).report(0)
    until(lambda: scene.tainted() == set(healed))
    for node in healed:
        scene.agent(node).report()
    until(lambda: all(len(scene.events(node)) == 2 for node in healed))
    scene.submit(replicated("StatefulSet", scene.space, 3, WHOLE))
    pods = scene.runs(3)

    scene.server.stop()
    foreign = {"key": "site/drain", "effect": "NoSchedule", "timeAdded": "2026-01-01T00:00:00Z"}
    scene.admin.patch("Node", None, stray, {"spec": {"taints": [TAINT, foreign]}})
    scene.server.start()
    until(lambda: scene.events(stray))
    assert scene.taints(stray) == [foreign]
    assert (scene.tainted(), scene.deleted(), scene.runs(3)) == (set(), [], pods)
    for node in healed:
        assert [reason for reason, _ in scene.events(node)] == ["Isolated", "Released"]


def test_all_nodes_faulty_stay_under_the_cap_and_room_goes_to_what_is_still_faulty(scene):
    scene.add_nodes(6)
    for name in "abcdef":
        scene.submit(replicated("StatefulSet", scene.space, 1, WHOLE, name))
    until(lambda: len(scene.running()) == 6)
    pods = {node_of(pod): name_of(pod) for pod in scene.running().values()}
    for node in scene.nodes:
        scene.agent(node).report(0)
    isolated, (healed, *waiting) = scene.nodes[:CAP], scene.nodes[CAP:]
    for node in scene.nodes[CAP:]:
        scene.incident(pods[node][0], rule="limit-on-harm")
    until(lambda: len(scene.deleted()) == CAP)
    assert scene.tainted() == set(isolated)
    told = [scene.server.get(f"/api/v1/nodes/{node}")["new_pods"] for node in (isolated[0], healed)]
    assert told == ["It gets no new pods.", "New pods can still get all of its devices."]

    scene.agent(healed).report()
    for node in isolated:
        scene.agent(node).report()
    until(lambda: scene.tainted() == set(waiting) and len(scene.deleted()) == 5)
    assert scene.deleted() == sorted(pods[node] for node in isolated + waiting)


def test_a_node_and_a_job_that_are_deleted_midway_leave_nothing_behind(scene):
    scene.add_nodes(2)
    job = scene.submit(replicated("StatefulSet", scene.space, 2, ONE_POD))
    _, victim = scene.runs(2)
    node = node_of(victim)
    scene.plane.kubelet.hung.add(node)
    scene.break_under(victim)
    until(lambda: f"{scene.space}/train" in scene.history())

    scene.admin.delete("Node", None, node)
    scene.admin.delete("Pod", scene.space, "train-1")  # as the collector of orphaned pods would
    until(lambda: [pod for pod in scene.job()["pods"] if not pod["node"]])
    scene.remove(job)
    scene.incident(outcome="cancelled")
    until(lambda: not scene.server.get(f"/api/v1/nodes/{node}"))
    until(lambda: f"{scene.space}/train" not in scene.history())
    assert (scene.job()["status"], scene.deleted()) == ("deleted", ["train-1"])

    scene.admin.create(gpu_node(node, scene.space))
    until(lambda: scene.server.get(f"/api/v1/nodes/{node}"))
    assert scene.tainted() == set()


def test_a_deployment_loses_only_the_pod_that_holds_the_broken_device(scene):
    scene.add_nodes(1)
    force = ONE_POD | {"fault-scheduling": "force"}
    scene.submit(replicated("Deployment", scene.space, 2, force, gpus=1))
    scene.submit(replicated("Deployment", scene.space, 1, {}, "bystander", gpus=0))
    pods = [pod for pod in scene.runs(3) if name_of(pod).startswith("train")]
    scene.add_nodes(1)
    holders = [
        {"namespace": scene.space, "pod": name_of(pod), "devices": [str(device)]}
        for device, pod in enumerate(pods)
    ]
    scene.agent(scene.nodes[0]).report(1, holders=holders)
    scene.incident(outcome="recovered")
    [delete] = scene.deletes(None)
    assert delete["objectRef"]["name"] == name_of(pods[1])
    assert delete["requestObject"]["gracePeriodSeconds"] == 0
    assert (scene.job()["kind"], scene.job("bystander")) == ("Deployment", {})


def test_a_deletion_that_an_admission_policy_denies_asks_for_a_person(scene):
    scene.add_nodes(3)
    scene.submit(replicated("StatefulSet", scene.space, 2, ONE_POD))
    pods = scene.runs(2)
    with scene.keeping(pods[1], "this pod is kept"):
        scene.break_under(pods[1])
        until(lambda: any(one["needs_person"] for one in scene.incidents()))
        assert "this pod is kept" in scene.incident()["needs_person"]
        assert set(scene.running()) == set(map(uid_of, pods))


def test_a_job_is_not_ended_by_its_own_backoff_limit_over_our_deletions(scene):
    scene.add_nodes(1, gpus=4)
    scene.submit(indexed_job(scene.space, 2, WHOLE, "tight", gpus=1, backoffLimit=1))
    excused = indexed_job(scene.space, 2, WHOLE, gpus=1, backoffLimit=1, podFailurePolicy=EXCUSED)
    job = scene.submit(excused)
    scene.runs(4), scene.runs(4, "tight")
    scene.add_nodes(1)
    scene.agent(scene.nodes[0]).report(0)
    refused = scene.incident("tight", rule="controller-would-fail-job")
    assert "backoffLimit has room for 1" in refused["needs_person"]

    scene.incident(outcome="recovered")
    assert [name[:7] for name in scene.deleted()] == ["train-0", "train-1"]
    assert "failed" not in scene.admin.http.get(f"{collection(job)}/train").json()["status"]


def test_a_batch_job_replaces_its_failed_pod_and_is_left_alone_once_it_halts(scene):
    scene.add_nodes(3)
    job = scene.submit(indexed_job(scene.space, 2, WHOLE))
    scene.plane.kubelet.set_phase(scene.runs(2)[1], "Failed", 1)
    scene.incident(outcome="open", rule="no-retries")  # the other pod waits for the failed one
    until(lambda: len(scene.running()) == 2 and len(scene.admin.items("Pod", scene.space)) == 3)

    pods = list(scene.running().values())
    scene.plane.kubelet.hung.update(scene.nodes)
    scene.change(job, {"spec": {"suspend": True}})
    until(lambda: "suspended" in scene.job()["reason"])
    until(lambda: not scene.running())
    scene.admin.delete("Node", None, node_of(pods[0]))
    scene.plane.kubelet.hung.clear()
    for pod in pods:
        scene.admin.delete("Pod", scene.space, name_of(pod))
    scene.change(job, {"spec": {"suspend": False}})
    for pod in scene.runs(2):
        scene.plane.kubelet.set_phase(pod, "Succeeded")
    until(lambda: scene.job()["status"] == "succeeded")
    assert (scene.deleted(), scene.job()["reschedulings"]) == ([], 0)


def test_most_pods_failing_together_take_one_round(scene):
    scene.add_nodes(1, gpus=32)
    labels = ONE_POD | {"fault-retry-times": "3"}
    pod = template(scene.space, gpus=1, nodeName=scene.nodes[0], restartPolicy="Never")
    spec = {"pytorchReplicaSpecs": {"Worker": {"replicas": 32, "template": pod}}}
    job = scene.submit(
        workload("kubeflow.org/v1", "PyTorchJob", scene.space, "train", labels, spec)
    )
    for index in range(32):
        scene.plane.submit(kubeflow_pod(job, "worker", index, pod))
    failing = scene.runs(32)[2:]
    for one in failing:
        scene.plane.kubelet.set_phase(one, "Failed", 1)
    until(lambda: len(scene.deleted()) == 30)
    assert scene.deleted() == [name_of(one) for one in failing]
    assert (len(scene.incidents()), scene.job()["reschedulings"], scene.tainted()) == (1, 1, set())


def kubeflow_pod(job, role, index, pod, annotations=None):
    labels = {"replica-type": role, "replica-index": str(index)}
    labels = {f"training.kubeflow.org/{key}": value for key, value in labels.items()}
    return pod_of(job, f"{name_of(job)}-{role}-{index}", pod, labels, annotations)


def test_a_job_set_is_one_job_across_its_child_jobs(scene):
    scene.add_nodes(1, gpus=10)
    shapes = {"lead": (1, 1), "work": (2, 2)}
    children = [
        {
            "name": name,
            "replicas": jobs,
            "template": {"spec": indexed_job(scene.space, pods, {})["spec"]},
        }
        for name, (jobs, pods) in shapes.items()
    ]
    spec = {"replicatedJobs": children, "failurePolicy": {"maxRestarts": 2}}
    job = scene.submit(
        workload("jobset.x-k8s.io/v1alpha2", "JobSet", scene.space, "train", WHOLE, spec)
    )
    for name, index in (("lead", 0), ("work", 0), ("work", 1)):
        marks = {"jobset-uid": uid_of(job), "replicatedjob-name": name, "job-index": str(index)}
        marks = {f"jobset.sigs.k8s.io/{key}": value for key, value in marks.items()}
        child = indexed_job(scene.space, shapes[name][1], WHOLE | marks, f"train-{name}-{index}")
        child["metadata"]["ownerReferences"] = owned_by(job)
        child["spec"]["template"]["metadata"]["labels"] = marks
        scene.submit(child)
    pods = scene.runs(5)
    until(lambda: scene.ranks() == {name_of(pod): rank for rank, pod in enumerate(pods)})
    assert (scene.job()["budget_left"], scene.job("train-work-0")) == (2, {})
    scene.break_under(pods[0])
    until(lambda: scene.deleted() == [name_of(pod) for pod in pods])

    failed = {"type": "Failed", "status": "True", "message": "too many restarts"}
    scene.change(job, {"status": {"conditions": [failed]}}, "/status")
    scene.incident(outcome="failed")
    assert "too many restarts" in scene.job()["reason"]


def start_ascend_job(scene, name, annotations=None):
    """With a PodGroup, and bound as if by Volcano."""
    pod = template(scene.space, gpus=1, nodeName=scene.nodes[-1], schedulerName="volcano")
    roles = {role: {"replicas": 1, "template": pod} for role in ("Master", "Worker")}
    spec = {"replicaSpecs": roles, "runPolicy": {"backoffLimit": 5}}
    labels = ONE_POD | {"fault-retry-times": "2"}
    job = scene.submit(
        workload("mindxdl.gitee.com/v1", "AscendJob", scene.space, name, labels, spec)
    )
    group = make.pod_group(make.Job(scene.space, name, [], labels=labels, uid=uid_of(job)))
    scene.submit(group)
    notes = {"scheduling.k8s.io/group-name": name_of(group)} | (annotations or {})
    pods = [scene.submit(kubeflow_pod(job, role, 0, pod, notes)) for role in ("master", "worker")]
    until(lambda: scene.job(name).get("status") == "running")
    return f"{scene.space}/{name_of(group)}", job, pods[1]


@pytest.mark.parametrize("scene", ["auto"], indirect=True)
def test_auto_leaves_to_the_plugin_what_is_the_plugins(scene):
    scene.add_nodes(1)
    key, job, worker = start_ascend_job(scene, "ours")
    until(lambda: scene.retries() == {key: {"UUID": uid_of(job), "Times": 2}})
    scene.plane.kubelet.set_phase(worker, "Failed", 1)
    until(lambda: scene.retries()[key]["Times"] == 1)
    assert scene.deleted() == ["ours-worker-0"]

    scene.add_nodes(1)
    _, _, worker = start_ascend_job(scene, "bound", {"predicate-time": "1"})
    scene.plane.kubelet.set_phase(worker, "Failed", 1)
    assert "has bound its pods" in scene.incident("bound", rule="left-to-others")["reason"]
    until(lambda: list(scene.retries()) == [key])

    scene.add_nodes(1)
    _, _, worker = start_ascend_job(scene, "later")
    config = {"volcano-scheduler.conf": PLUGIN_CONFIG}
    scene.submit(make.config_map("volcano-system", "volcano-scheduler-configmap", config))
    scene.add_nodes(1, gpus=8)
    scene.submit(replicated("StatefulSet", scene.space, 1, WHOLE, gpus=8))
    until(lambda: scene.job().get("status") == "running")
    scene.break_under(worker)
    assert "lists the Ascend plugin" in scene.incident("later", rule="left-to-others")["reason"]

    # The plugin never sees the pods of another scheduler.
    scene.agent(scene.nodes[-1]).report(0)
    until(lambda: scene.deleted() == ["ours-worker-0", "train-0"])
    assert scene.tainted() == {scene.nodes[-1]}


def test_force_follows_grace_and_a_missing_replacement_is_named(plane, server, space):
    server.use("on", grace_over_time=2, replacement_wait=3, client_return_wait=1, **SETTINGS)
    scene = Scene(plane, server, space)
    scene.add_nodes(2)
    scene.submit(replicated("StatefulSet", space, 2, ONE_POD))
    _, victim = scene.runs(2)
    plane.kubelet.hung.add(node_of(victim))
    scene.break_under(victim)
    until(
        lambda: any("train-1: not replaced" in (i["needs_person"] or "") for i in scene.incidents())
    )
    assert scene.job()["status"] == "recovering"
    graces = [entry["requestObject"].get("gracePeriodSeconds") for entry in scene.deletes(None)]
    assert graces == [None, 0]
    until(lambda: [reason for reason, _ in scene.events("train-1")] == ["Evict", "ForceEvict"])
    scene.clear()


@pytest.mark.parametrize("scene", ["off"], indirect=True)
def test_off_only_says_what_it_would_do(scene):
    scene.add_nodes(2)
    scene.submit(indexed_job(scene.space, 2, ONE_POD))
    _, victim = scene.runs(2)
    scene.break_under(victim)
    incident = scene.incident(rule="left-to-others")
    assert f"It would replace pod {name_of(victim)}" in incident["reason"]
    assert (scene.deleted(), scene.tainted()) == ([], set())

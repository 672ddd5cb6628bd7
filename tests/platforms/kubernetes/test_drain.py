"""The drain and the facts that a repair needs, on a real API server. The test gives the orders."""

import json
import time
from contextlib import asynccontextmanager

import pytest

from clusterd.core.model.effects import NodeChanged, RepairOrdered
from clusterd.core.model.events import NodeSeen, ProblemSeen, RepairAnswered, Synced
from clusterd.core.model.faults import Health
from clusterd.core.model.nodes import NodeView
from clusterd.core.model.repairs import Executor, Repair, RepairOrder, Step
from clusterd.platforms.kubernetes.gpu_operator import PAUSED
from clusterd.platforms.kubernetes.taints import TAINT
from tests.support.chart import collection
from tests.support.kubernetes_cluster import GPU, gpu_node, workload
from tests.support.platforms import running_platform
from tests.support.recording_engine import RecordingEngine
from tests.support.waiting import eventually

DEPLOY = "nvidia.com/gpu.deploy."


class Case:
    """One node, which has the name of the test's namespace."""

    def __init__(self, plane, space, folder):
        self.plane, self.admin, self.name, self.folder = plane, plane.admin, space, folder
        self.admin.create(gpu_node(space, space))

    @asynccontextmanager
    async def server(self, **settings):
        self.engine = RecordingEngine()
        settings |= {"kubeconfig": self.plane.kubeconfig, "reschedule": "on"}
        async with running_platform("kubernetes", self.engine, self.folder, **settings):
            await eventually(lambda: self.engine.seen(Synced))
            yield

    def pod(self, name, owner="ReplicaSet", phase="Running", gpus=0, **spec):
        container = {"name": "main", "image": "main", "resources": {"limits": {GPU: str(gpus)}}}
        spec |= {"nodeName": self.name, "containers": [container]}
        body = workload("v1", "Pod", self.name, name, {"name": name}, spec)
        controller = {"apiVersion": "apps/v1", "kind": owner, "name": name, "controller": True}
        body["metadata"]["ownerReferences"] = [controller | {"uid": name}] if owner else []
        self.admin.create(body)
        status = {"phase": phase, "conditions": [{"type": "Ready", "status": "True"}]}
        self.admin.patch("Pod", self.name, f"{name}/status", {"status": status})

    def budget(self, pod):
        """Returns a function that sets how many pods it can spare."""
        spec = {"minAvailable": 1, "selector": {"matchLabels": {"name": pod}}}
        body = workload("policy/v1", "PodDisruptionBudget", self.name, "keep", {}, spec)
        self.admin.http.post(collection(body), json=body).raise_for_status()

        def allow(count):
            status = {"observedGeneration": 1, "disruptionsAllowed": count, "desiredHealthy": 1}
            self.admin.http.patch(
                f"{collection(body)}/keep/status",
                json={"status": status | {"currentHealthy": 1 + count}},
                headers={"Content-Type": "application/merge-patch+json"},
            ).raise_for_status()

        allow(0)
        return allow

    def order(self, step=Step.DRAIN, devices=(), began=None, closed="it is broken"):
        order = step and RepairOrder("a-0", step, Executor.PLATFORM, "boot", devices)
        repair = Repair(began or time.time() + 60, closed, Step.REBOOT, order=order)
        view = NodeView(self.name, Health.FAULTY, closed=closed, repair=repair)
        self.engine.issue(*[RepairOrdered(self.name, order)] * bool(order), NodeChanged(view))

    async def says(self, *parts):
        """With no parts, that it is done."""

        def last():
            [*_, answer] = self.engine.seen(RepairAnswered) or [None]
            assert answer and not answer.error and bool(answer.waits_for) == bool(parts), answer
            assert all(part in answer.waits_for for part in parts), answer
            return answer

        return (await eventually(last)).waits_for

    def evicted(self):
        metas = (pod["metadata"] for pod in self.admin.items("Pod", self.name))
        return {m["name"] for m in metas if m.get("deletionGracePeriodSeconds") == 30}

    def remove(self, *pods):
        for pod in pods:
            self.admin.delete("Pod", self.name, pod)

    @property
    def node(self):
        return self.admin.get("Node", None, self.name)

    def change(self, part="", **change):
        self.admin.patch("Node", None, self.name + part, change)

    def label(self, labels):
        self.change(metadata={"labels": {DEPLOY + name: text for name, text in labels.items()}})

    def labels(self):
        labels = self.node["metadata"]["labels"]
        return {key.removeprefix(DEPLOY): labels[key] for key in labels if DEPLOY in key}

    def facts(self):
        return [seen.facts for seen in self.engine.seen(NodeSeen) if seen.name == self.name][-1]


@pytest.fixture
def case(plane, space, tmp_path):
    return Case(plane, space, tmp_path)


async def test_it_evicts_only_what_is_for_it_to_move_and_names_the_rest(case):
    case.pod("web")
    case.pod("operated", "Database")
    case.pod("daemon", "DaemonSet", gpus=1)
    case.pod("static", "Node")
    case.pod("done", None, "Succeeded")
    case.pod("bare", None)
    case.pod("train", "Trainer", gpus=1)
    case.change(spec={"unschedulable": True})
    async with case.server():
        case.order()
        await case.says("/bare to end or be deleted", "/web", "/operated", "/train")
        assert case.evicted() == {"web", "operated"}
        case.remove("web", "operated", "bare")
        await eventually(lambda: "/bare" not in case.engine.seen(RepairAnswered)[-1].waits_for)
        assert await case.says("/train") == f"pod {case.name}/train to leave"
        assert not case.evicted()
        case.remove("train")
        await case.says()
    assert case.node["spec"]["unschedulable"] and TAINT in case.node["spec"]["taints"]
    assert len(case.admin.items("Pod", case.name)) == 3


async def test_nothing_is_evicted_before_the_taint_or_once_the_order_is_withdrawn(case):
    case.pod("kept")
    allow = case.budget("kept")
    case.pod("web")
    async with case.server():
        case.order(closed="")
        await case.says("its taint")
        assert not case.evicted()
        case.order()
        await case.says("/kept to be evicted", "disruption budget")
        case.order(None)
        case.order(None, closed="")
        await eventually(lambda: TAINT not in case.node["spec"].get("taints", []))
        allow(1)
        case.order(None)
        await eventually(lambda: TAINT in case.node["spec"].get("taints", []))
    assert case.evicted() == {"web"}
    async with case.server():
        case.order()
        await case.says("/kept", "to leave")
        case.change("/status", status={"conditions": [{"type": "Ready", "status": "Unknown"}]})
        await case.says()
    assert case.evicted() == {"web", "kept"}


async def test_a_pod_that_came_despite_the_taint_stays_if_its_budget_can_spare_it(case):
    case.pod("anywhere", tolerations=[{"operator": "Exists"}])
    allow = case.budget("anywhere")
    async with case.server():
        case.order(began=1)
        await case.says("/anywhere to be evicted")
        allow(1)
        await case.says()
    assert not case.evicted()


async def test_a_reset_stops_only_the_gpu_clients_and_a_later_server_starts_them_again(case):
    others = {"dcgm": "false", "gpu-feature-discovery": "paused-for-driver-upgrade"}
    before = {"device-plugin": "true", "dcgm-exporter": "true", "client": "true", "driver": "true"}
    case.label(before | others)
    paused = before | others | dict.fromkeys(("device-plugin", "dcgm-exporter"), PAUSED)
    case.pod("web")
    case.pod("train", "Trainer", gpus=1)
    for name in ("device-plugin", "client"):
        case.pod(name, "DaemonSet", nodeSelector={DEPLOY + name: "true"})
    async with case.server():
        case.order(devices=("0",))
        await case.says(f"pod {case.name}/device-plugin to stop using the GPUs")
        case.remove("device-plugin")
        await case.says()
        case.order(Step.RESET, ("0",))
    async with case.server():
        case.order(Step.RESET, ("0",), closed="")
        await eventually(lambda: TAINT not in case.node["spec"].get("taints", []))
        assert case.labels() == paused
    upgrading = {"dcgm-exporter": f"{PAUSED}_paused-for-driver-upgrade"}
    case.label(upgrading)
    async with case.server():
        case.order(Step.CHECK, ("0",))
        await eventually(lambda: case.labels() == before | others | upgrading)
        case.label({"dcgm-exporter": PAUSED})  # the upgrade puts back what it found
        await eventually(lambda: case.labels() == before | others)
    assert not case.evicted()


async def test_ascends_plugin_is_taken_to_reset_chips_until_it_lists_them(case):
    def annotate(text):
        case.change(metadata={"annotations": {"ResetInfo": text}})

    async with case.server():
        assert not case.facts().plugin_resets
        case.change("/status", status={"capacity": {"huawei.com/Ascend910": "0"}})
        await eventually(lambda: case.facts().plugin_resets)
        chip = {"CardId": 1, "DeviceId": 0, "AssociatedCardId": 5, "PhyID": 6, "LogicID": 2}
        annotate(json.dumps({"ThirdPartyResetDevs": None, "ManualResetDevs": [chip]}))
        await eventually(lambda: case.facts().plugin_gave_up == ("6",))
        annotate(json.dumps({"ThirdPartyResetDevs": [chip, {"PhyID": 0}], "ManualResetDevs": []}))
        await eventually(lambda: case.facts().plugin_gave_up == ("0", "6"))
        annotate("{")
        await eventually(lambda: case.facts().plugin_gave_up == ())
        assert f"Node {case.name} ResetInfo" in {p.subject for p in case.engine.seen(ProblemSeen)}
    async with case.server(ascend_hot_reset=False):
        assert not case.facts().plugin_resets

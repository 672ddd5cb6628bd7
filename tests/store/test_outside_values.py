"""Whatever the adapters make of odd objects is clean, commits on both databases, and loads."""

import json
from random import Random

import msgspec
import pytest

from clusterd.bounds import MAX_TEXT, clean_name
from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.faults import Report
from clusterd.drivers.launcher import protocol
from clusterd.drivers.mindcluster import messages
from clusterd.drivers.mindcluster.signals import StressResult, StressVerdict
from clusterd.engine import texts
from clusterd.mindcluster import gojson, isolations, public_faults
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.jobs import JobWatch
from clusterd.platforms.kubernetes.mindcluster.node_reports import ReportWatch
from clusterd.platforms.kubernetes.nodes import NodeWatch
from clusterd.platforms.kubernetes.pods import PodWatch
from clusterd.rpc import launcher_codec
from clusterd.store import queries
from clusterd.store.database import open_database
from clusterd.store.reading import reading
from clusterd.store.sql import SqlStore
from clusterd.wire import launch_pb2
from clusterd.workloads.kinds.job_set import JobSet
from clusterd.workloads.kinds.volcano_job import VolcanoJob
from tests.support import kubernetes_objects as make
from tests.support.recording_engine import RecordingEngine
from tests.support.story import Story

ROUNDS = 100
NUMBERS = [-(2**63), -1, 0, 2**31, 10**18 - 1, 2**63 - 1]
LONG = Random(0).randbytes(15_000).hex()
TEXTS = ["a\0b", "\x1b[2J\n\x9b\u202e", "\ud800", LONG, ",".join(map(str, range(2000)))]
# The API server checks these, and the rest would only hide the object from us.
SOUND = {"namespace", "nodeName", "apiVersion", "controller", "phase", "type", "status"}


def odd(value, random, key=""):
    if isinstance(value, dict):
        kept = SOUND | ({"name", "uid"} if key == "metadata" else set())
        return {
            name: item if name in kept and not isinstance(item, dict) else odd(item, random, name)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [odd(item, random) for item in value]
    if isinstance(value, str) and value.startswith(("{", '[{"')):
        inner = odd(json.loads(value), random)
        for part in {"DeviceInfo", "NodeInfo"} & set(inner if "CheckCode" in inner else ()):
            inner["CheckCode"] = make.check_code(encodable(inner[part]))
        return json.dumps(inner)
    if random.random() > 0.1:
        return value
    if isinstance(value, int):
        return random.choice(NUMBERS)
    return str(random.choice(NUMBERS)) if value.isdecimal() else random.choice(TEXTS)


def encodable(value):
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def objects(name):
    """By informer."""
    nodes = [make.Node(f"{name}-n{i}", f"10.0.0.{i + 1}", 2, super_pod=1) for i in range(2)]
    labels = {"fault-scheduling": "force", "fault-retry-times": "3", "pod-rescheduling": "on"}
    labels |= {"framework": "pytorch", "jobID": "service", "app": "server"}
    notes = {"sp-block": "2", "huawei.com/schedule.filter.faultCode": "X:5"}
    notes |= {"huawei.com/schedule_minAvailable": "2"}
    env = {"MINDIO_WAIT_MINDX_TIME": "30"}
    job = make.Job("ns", name, nodes, 2, labels, notes, env, kind="Job", uid=name)
    meta = {"namespace": "ns", "name": name, "uid": name}
    template = {"metadata": {"labels": labels, "annotations": notes}}
    ended = {"conditions": [{"type": "Failed", "status": "True", "message": "why"}]}
    tasks = [{"name": "a", "replicas": 1, "template": template}] * 2
    child = {"spec": {"parallelism": 2, "backoffLimit": 1, "template": template}}
    children = {"replicatedJobs": [{"replicas": 2, "template": child}] * 3}
    pods = [make.pod(job, rank) | make.pod_status(nodes[rank]) for rank in range(2)]
    for pod in pods:
        pod["metadata"] |= {"uid": pod["metadata"]["name"], "labels": {}}
        pod["metadata"]["annotations"] |= notes
    del pods[1]["metadata"]["annotations"][make.DEVICES_ANNOTATION]
    chip = [make.DeviceFault(1, "80E18402", "SeparateNPU")]
    port = [make.SwitchFault("[0x08520003,na,L2,na]", "Separate")]
    host = [make.NodeFault("00000001", "SeparateFault")]
    return {
        "nodes": [make.node_object(node) for node in nodes],
        VolcanoJob: [{"metadata": meta, "spec": {"tasks": tasks, "maxRetry": 3}}],
        JobSet: [{"metadata": meta | {"uid": f"{name}-set"}, "spec": children, "status": ended}],
        "groups": [make.pod_group(job)],
        "pods": pods,
        "reports": [make.device_info(nodes[1], chip, port), make.node_info(nodes[0], host)],
    }


class Adapters:
    """The real watches, fed with no API server."""

    def __init__(self):
        self.engine = RecordingEngine()
        self.cluster = Cluster(None, self.engine, 1)

    async def start(self):
        cluster = self.cluster
        for informer in (cluster.nodes, cluster.pods, cluster.groups):
            informer.listed.set()
        cluster.nodes.listen(NodeWatch(cluster).on_node)
        cluster.reports.listen(ReportWatch(cluster, lambda *_: None).on_report)
        pods = PodWatch(cluster)
        await JobWatch(cluster, pods, None, Rescheduling.OFF).start()
        await pods.start()
        return self

    def see(self, found):
        self.engine.events.clear()
        for name, items in found.items():
            informer = self.cluster.kinds.get(name) or getattr(self.cluster, name)
            for item in items:
                informer._take(msgspec.Raw(json.dumps(encodable(item)).encode()))
        return list(map(texts.cleaned, self.engine.events))


def adopted(node, random):
    """What a predecessor left in its ConfigMaps."""
    reason = {"FaultCode": "A", "LastSeparateTime": 1}
    chips = {"Total": ["Ascend910-0"], "Detail": {"Ascend910-0": [reason]}}
    fault = {"resource": "a", "devIds": [1], "faultId": "b", "faultCode": "c", "faultTime": 1}
    try:
        held = isolations.read_record(json.dumps(odd(chips, random)), 1)
        record = {node: [odd(fault, random) | {"level": "SeparateNPU"}]}
        asserted, _ = public_faults.read_record(json.dumps(record))
    except gojson.FormatError:
        return []
    return [events.IsolationsAdopted(node, held), events.PublicFaultsSent(tuple(asserted))]


def assert_bounded(value):
    if isinstance(value, Report):  # only its own adapter reads `original`
        value = msgspec.structs.replace(value, original="")
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.astuple(value)
    if isinstance(value, tuple | frozenset):
        assert len(value) <= 4096
        for item in value:
            assert_bounded(item)
    elif isinstance(value, str):
        assert value.isprintable() and len(value) <= MAX_TEXT + 100, value[:100]


@pytest.fixture
def story(database_url):
    with open_database(database_url) as database:
        story = Story(rescheduling=Rescheduling.ON)
        story._store = SqlStore(database)
        yield story
        with reading(database) as connection:
            problems = queries.problems().page(connection, 10_000).items
        assert [one for one in problems if "cannot be stored" in one.cause] == []
        story.restart()


async def test_what_the_kubernetes_adapters_accept_is_stored(story, caplog):
    adapters = await Adapters().start()
    for seed in range(ROUNDS):
        random = Random(seed)
        seen = adapters.see(odd(objects(f"job-{seed}"), random))
        seen += adopted(f"job-{seed}-n0", random)
        assert_bounded(tuple(seen))
        story.post(*seen)
    story.wait(30)
    assert "Traceback" not in caplog.text
    assert sum(bool(incident.job) for incident in story.incidents) > ROUNDS / 4


async def test_a_pod_that_asks_for_too_many_devices_is_a_problem():
    found = objects("greedy")
    found["pods"][0]["spec"]["containers"][0]["resources"]["limits"] = {
        "nvidia.com/gpu": f"{2**31}"
    }
    seen = (await Adapters().start()).see(found)
    causes = {one.subject: one.cause for one in seen if isinstance(one, events.ProblemSeen)}
    assert "2147483648 devices" in causes["Pod ns/greedy-0"]


def test_a_launcher_at_every_limit_is_stored(story):
    name, most = "n" * 253, launcher_codec.MAX_COUNT
    identity = launch_pb2.LauncherIdentity(
        job=name, launcher=name, pods=1, ranks_per_pod=1, address=name, max_restarts=2**32 - 1
    )
    identity.job_name = identity.node = name
    launcher = launcher_codec.read_launcher(identity)
    story.post(events.JobSeen(story.job(name, 1, 1, "recover").spec))
    rank = {"state": "dead", "finished_steps": most, "begun_steps": most, "exit_code": -(2**31)}
    rank |= {"error": TEXTS[0] + LONG, "stack": [TEXTS[1]] * 999}
    idle = launch_pb2.LauncherStatus(port=65535, halted=True)
    failed = launch_pb2.LauncherStatus(
        port=65535, generation=1, first_step=most, step_seconds=10**7, ranks=[rank], halted=True
    )
    first, last = (launcher_codec.read_status(status, launcher) for status in (idle, failed))
    assert_bounded(last)
    story.post(protocol.LauncherJoined(name, launcher, first, 1))
    story.post(protocol.LauncherStated(name, last, 1))
    story.wait(60)
    assert story.incidents


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_the_free_texts_of_callers_are_cleaned(text):
    result = StressResult(0, text, StressVerdict.PASSED, text)
    for event in (
        events.Isolate(text, text, "n", origin=text),
        messages.Register("job", text),
        messages.StressReport("job", (result,)),
        events.ProblemSeen(text, text),
        events.Written(None, text),
    ):
        assert_bounded(texts.cleaned(event))


def test_odd_names_that_differ_still_do():
    names = ["a\0", "a\1", "a ", LONG, LONG + "x", "a\ud800", "故障"]
    cleaned = list(map(clean_name, names))
    assert len(set(cleaned)) == len(names)
    assert (cleaned[-1], list(map(clean_name, cleaned))) == ("故障", cleaned)

"""Each case changes one of three clean jobs, and names exactly the rules that it then trips."""

import copy
import json

import pytest
import yaml

from clusterd.lint import RULES, advise, check
from clusterd.workloads.documents import parse_documents

CHIP = "huawei.com/Ascend910"
GONE = object()


def pod():
    container = {
        "name": "ascend",
        "image": "training",
        "env": [{"name": "POD_IP"}, {"name": "TTP_PORT", "value": "8000"}],
        "ports": [{"name": "ascendjob-port", "containerPort": 2222}, {"containerPort": 9601}],
        "resources": {"limits": {CHIP: 8}},
    }
    return {"spec": {"containers": [container], "restartPolicy": "Never"}}


def clean(kind):
    """The job, with its ConfigMaps beside it."""
    metadata = {"name": "llm", "labels": {"ring-controller.atlas": "ascend-910"}}
    if kind == "ac":
        metadata["labels"]["framework"] = "pytorch"
        roles = {name: {"replicas": 1, "template": pod()} for name in ("Master", "Worker")}
        job = {"kind": "AscendJob", "spec": {"replicaSpecs": roles}}
    elif kind == "vc":
        tasks = [{"name": "main", "replicas": 2, "template": pod()}]
        job = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "spec": {"tasks": tasks}}
    else:
        template = pod() | {"metadata": {"labels": {"deploy-name": "llm"}}}
        template["spec"] |= {"restartPolicy": "Always", "schedulerName": "volcano"}
        job = {"kind": "Deployment", "spec": {"template": template}}
    reset = {"name": "reset-config-llm", "labels": {"reset": "true"}}
    rings = {"name": "rings-config-llm", "labels": {"ring-controller.atlas": "ascend-910"}}
    table = {"hccl.json": '{"status":"initializing"}'}
    return {
        "job": job | {"metadata": metadata},
        "reset": {"kind": "ConfigMap", "metadata": reset, "data": {"reset.json": "{}"}},
        "rings": {"kind": "ConfigMap", "metadata": rings, "data": table},
    }


def at(*path):
    """A path into the file. Calling it with more keys and a value gives a change."""
    return lambda *rest: [((*path, *rest[:-1]), rest[-1])]


label, note = at("job", "metadata", "labels"), at("job", "metadata", "annotations")
spec, reset, rings = at("job", "spec"), at("reset"), at("rings")
role = at("job", "spec", "replicaSpecs")
worker = at("job", "spec", "replicaSpecs", "Worker", "template", "spec")
master = at("job", "spec", "replicaSpecs", "Master", "template", "spec")
task = at("job", "spec", "tasks", 0, "template", "spec")
template = at("job", "spec", "template")


def container(*rest):
    return worker("containers", 0, *rest)


def chips(count, resource=CHIP, places=(master, worker)):
    path = ("containers", 0, "resources", "limits")
    return [change for place in places for change in place(*path, {resource: count})]


def select(key, value, places=(master, worker)):
    return [change for place in places for change in place("nodeSelector", key, value)]


def variable(name, **source):
    return container("env", [{"name": name, **source}])


def visible(annotation):
    source = {"fieldRef": {"fieldPath": f"metadata.annotations['{annotation}']"}}
    return variable("ASCEND_VISIBLE_DEVICES", valueFrom=source)


def framework(name, leader):
    return label("framework", name) + role("Master", GONE) + role(leader, {"template": pod()})


def policy(event, action):
    return spec("policies", [{"event": event, "action": action}])


def volumes(name="rings-config-llm"):
    return [{"name": "table", "configMap": {"name": name}}]


GRACE, FORCE = label("fault-scheduling", "grace"), label("fault-scheduling", "force")
RETRIES, PODS = label("fault-retry-times", "3"), label("pod-rescheduling", "on")
RECOVER = GRACE + note("recover-strategy", "recover,dump")
MINDSPORE, TENSORFLOW = framework("mindspore", "Scheduler"), framework("tensorflow", "Chief")
NO_LEADER, MOUNTED = role("Master", GONE), task("volumes", volumes())
POLICY = "huawei.com/schedule_policy"
A3 = chips(16) + note("sp-block", "32")
ASCEND_950 = chips(8, "huawei.com/npu") + note(POLICY, "chip8-node8-ra64-sp")
GANG = ("runPolicy", "schedulingPolicy", "minAvailable")
GRACE_PERIOD = "terminationGracePeriodSeconds"
WORKER_LABEL = at("job", "spec", "replicaSpecs", "Worker", "template", "metadata", "labels")

# The rule under test, the job, its changes, and what trips: E or W for that rule, then others.
LAUNCHED = task("containers", 0, "command", ["clusterd", "launch", "train.py"])
DUMP, RECOVERY_ON = note("recover-strategy", "dump"), label("process-recover-enable", "on")
UNEQUAL_GPUS = spec("tasks", [{"name": name, "template": pod()} for name in "ab"])
UNEQUAL_GPUS += chips(1, "nvidia.com/gpu", [task])
UNEQUAL_GPUS += chips(2, "nvidia.com/gpu", [at("job", "spec", "tasks", 1, "template", "spec")])

CASES = [
    (1, "ac", label("team", 3), "E"),
    (1, "ac", label("tor-affinity", None), "E"),
    (1, "ac", GRACE + label("pod-rescheduling", True), "E 19"),
    (1, "ac", reset("metadata", "labels", "reset", True), "E"),
    (1, "ac", WORKER_LABEL("team", ["a"]), "E"),
    (1, "ac", label("team", "3") + note("note", "${HOME} is fine here"), ""),
    (2, "ac", label("framework", GONE), "E"),
    (2, "ac", label("framework", "PyTorch"), "E"),
    (2, "ac", MINDSPORE, ""),
    (2, "vc", [], ""),
    (3, "ac", role("Chief", {"template": pod()}), "E"),
    (3, "ac", NO_LEADER, "E"),
    (3, "ac", role("Master", "replicas", 2), "E"),
    (3, "ac", NO_LEADER + label("framework", "mindspore"), "E"),
    (3, "ac", NO_LEADER + label("framework", "mindspore") + chips(1, places=[worker]), ""),
    (4, "ac", role("Worker", "replicas", 20_001), "E"),
    (4, "vc", spec("tasks", 0, "replicas", -1), "E"),
    (4, "ac", role("Worker", "replicas", 20_000), ""),
    (4, "vc", spec("tasks", 0, "replicas", 20_001), ""),
    (5, "ac", container("image", GONE), "E"),
    (5, "ac", container("name", "train"), "E"),
    (5, "vc", spec("tasks", []), "E"),
    (5, "vc", task("containers", 0, "name", "train"), ""),
    (6, "ac", spec("successPolicy", "AnyWorker"), "E"),
    (6, "ac", role("Worker", "restartPolicy", "never"), "E"),
    (6, "vc", task("restartPolicy", "ExitCode"), "E"),
    (6, "deploy", template("spec", "restartPolicy", "Never"), "E"),
    (6, "ac", role("Worker", "restartPolicy", "ExitCode") + spec("successPolicy", ""), ""),
    (7, "ac", spec(*GANG, 3), "E"),
    (7, "vc", spec("minAvailable", "3"), "E"),
    (7, "ac", spec(*GANG, 2), ""),
    (8, "vc", spec("minAvailable", 1), "W"),
    (8, "vc", spec("minAvailable", 2), ""),
    (9, "ac", container("ports", 0, "containerPort", 65_521), "E"),
    (9, "ac", container("ports", 0, "containerPort", 0), "E"),
    (9, "ac", MINDSPORE + container("ports", 0, "containerPort", 1023), "E"),
    (9, "ac", MINDSPORE + container("ports", 0, "containerPort", 65_535), ""),
    (9, "ac", container("ports", 0, "containerPort", 80), ""),
    (10, "ac", container("resources", "requests", CHIP, 4), "E"),
    (10, "ac", container("resources", {"requests": {CHIP: 8}}), "E"),
    (10, "ac", chips(0.5), "E"),
    (10, "ac", chips(1) + chips(1, f"{CHIP}-2c", [worker]), "E"),
    (10, "ac", container("resources", "requests", CHIP, "8"), ""),
    (11, "ac", chips(3), "E"),
    (11, "ac", chips(3) + note(POLICY, "chip4-node8") + select("accelerator-type", "half"), ""),
    (11, "ac", select("accelerator-type", "half"), "E"),
    (11, "ac", chips(4) + select("accelerator-type", "card-910b-2"), "E"),
    (11, "ac", chips(9) + select("accelerator-type", "module-910b-16"), "E"),
    (11, "ac", chips(12) + select("accelerator-type", "module-910b-16"), ""),
    (11, "ac", chips(1) + note(POLICY, "chip2-node16"), "E"),
    (11, "ac", chips(1) + note(POLICY, "chip2-node16") + role("Worker", GONE), ""),
    (11, "ac", note(POLICY, "chip2-node16-sp"), "E"),
    (11, "ac", note(POLICY, "chip2-node16-sp") + role("Worker", GONE), ""),
    (11, "ac", chips(8, "huawei.com/npu"), "E"),
    (11, "ac", ASCEND_950, ""),
    (11, "vc", chips(3, places=[task]) + label("ring-controller.atlas", "ascend-910b"), ""),
    (11, "ac", chips(3, "nvidia.com/gpu"), ""),
    (12, "ac", chips(4, places=[worker]), "E"),
    (12, "vc", UNEQUAL_GPUS, ""),
    (12, "ac", chips(0, places=[master]), ""),
    (13, "ac", visible("huawei.com/Ascend310"), "E"),
    (13, "ac", variable("ASCEND_VISIBLE_DEVICES", value="0,Ascend910-1"), "E"),
    (13, "ac", variable("ASCEND_RUNTIME_OPTIONS", value="nodrv"), "E"),
    (13, "ac", variable("PERF_DUMP_PATH", value="/dump"), "W"),
    (13, "ac", variable("PERF_DUMP_CONFIG", value="enable:true"), "W"),
    (13, "ac", visible(CHIP), ""),
    (13, "ac", variable("ASCEND_VISIBLE_DEVICES", value="$(CHIPS)"), ""),
    (14, "ac", note(POLICY, "chip8-node9"), "W"),
    (14, "ac", select("accelerator-type", "modul"), "W"),
    (14, "ac", select("host-arch", "arm64"), "W"),
    (14, "ac", select("host-arch", "huawei-arm") + note(POLICY, "multilevel"), ""),
    (
        15,
        "ac",
        select("host-arch", "huawei-arm") + select("host-arch", "huawei-x86", [worker]),
        "E",
    ),
    (15, "ac", select("host-arch", "huawei-arm", [worker]), ""),
    (16, "ac", A3 + note("sp-block", "8"), "E"),
    (16, "ac", A3 + note("sp-block", "48"), "E"),
    (16, "ac", A3 + note("sp-block", "all"), "E"),
    (16, "ac", A3 + role("Worker", GONE), "E"),
    (16, "ac", ASCEND_950 + note("ra-block", "12"), "E"),
    (16, "ac", ASCEND_950 + note("sp-block", "8") + note("ra-block", "16"), "E"),
    (16, "ac", ASCEND_950 + note("sp-block", "16") + note("ra-block", "16"), ""),
    (16, "ac", A3, ""),
    (17, "ac", label("tor-affinity", "large"), "E"),
    (17, "ac", TENSORFLOW + label("tor-affinity", "normal-schema"), "E"),
    (17, "vc", label("app", "tf") + label("tor-affinity", "normal-schema"), "E"),
    (17, "ac", TENSORFLOW + label("tor-affinity", "null"), ""),
    (18, "ac", spec("schedulerName", "default-scheduler"), "W"),
    (18, "deploy", template("spec", "schedulerName", GONE), "W"),
    (18, "deploy", [], ""),
    (19, "ac", label("fault-scheduling", "Grace"), "W"),
    (19, "ac", label("subHealthyStrategy", "off"), "W"),
    (19, "ac", label("pod-rescheduling", "true"), "W"),
    (19, "ac", label("fault-scheduling", "external-force") + label("pod-rescheduling", "off"), ""),
    (20, "ac", GRACE + WORKER_LABEL("fault-scheduling", "force"), "E"),
    (20, "ac", GRACE + WORKER_LABEL("fault-scheduling", "grace"), ""),
    (21, "ac", note("fault-scheduling", "grace"), "W"),
    (21, "ac", label("recover-strategy", "recover"), "W"),
    (21, "vc", rings("metadata", "labels", "pod-rescheduling", "on"), "W"),
    (21, "deploy", GRACE, "W"),
    (21, "deploy", GRACE + template("metadata", "labels", "fault-scheduling", "grace"), ""),
    (22, "ac", label("fault-retry-times", "-1"), "E"),
    (22, "ac", label("fault-retry-times", "three"), "E"),
    (22, "ac", GRACE + label("fault-retry-times", "101"), "W"),
    (22, "ac", GRACE + label("fault-retry-times", "100"), ""),
    (23, "ac", GRACE + RETRIES + role("Worker", "restartPolicy", "OnFailure"), "E"),
    (23, "deploy", GRACE + RETRIES, "W 21"),
    (23, "ac", GRACE + RETRIES + worker("restartPolicy", "OnFailure"), ""),
    (24, "ac", RETRIES, "W"),
    (24, "ac", PODS + label("fault-scheduling", "off"), "W"),
    (24, "ac", note("recover-strategy", "dump"), "W"),
    (24, "ac", label("subHealthyStrategy", "forceExit"), "W"),
    (24, "ac", label("subHealthyStrategy", "ignore") + label("fault-retry-times", "0"), ""),
    (25, "vc", GRACE + RETRIES, "W"),
    (25, "vc", GRACE + RETRIES + policy("*", "RestartJob"), "W"),
    (25, "vc", GRACE + RETRIES + policy("PodFailed", "Ignore"), ""),
    (26, "vc", GRACE + PODS + policy("PodEvicted", "RestartJob"), "W"),
    (26, "vc", GRACE + policy("PodEvicted", "RestartJob"), ""),
    (27, "ac", GRACE + worker(GRACE_PERIOD, 0), "W"),
    (27, "ac", GRACE + worker(GRACE_PERIOD, 900), "W"),
    (27, "ac", GRACE + worker(GRACE_PERIOD, 899), ""),
    (28, "ac", FORCE + worker(GRACE_PERIOD, 1), "W"),
    (28, "ac", FORCE + worker(GRACE_PERIOD, 0), ""),
    (29, "ac", FORCE + PODS + worker("hostNetwork", True), "W"),
    (29, "ac", GRACE + PODS + worker("hostNetwork", True), ""),
    (30, "ac", GRACE + RETRIES + spec("runPolicy", "backoffLimit", 5), "W"),
    (30, "vc", GRACE + label("fault-retry-times", "5") + policy("PodFailed", "Ignore"), "W"),
    (30, "ac", GRACE + RETRIES + spec("runPolicy", "backoffLimit", 0), ""),
    (31, "ac", GRACE + note("recover-strategy", "recover, dump"), "E"),
    (31, "ac", GRACE + note("recover-strategy", "recovery"), "E"),
    (31, "ac", GRACE + note("recover-strategy", "exit,recover-in-place,elastic-training"), ""),
    (32, "ac", label("process-recover-enable", "on"), "W"),
    (32, "ac", TENSORFLOW + RECOVER, "W"),
    (32, "vc", GRACE + label("subHealthyStrategy", "hotSwitch"), "W"),
    (32, "ac", MINDSPORE + GRACE + note("recover-strategy", "elastic-training"), "W"),
    (32, "ac", MINDSPORE + RECOVER + label("process-recover-enable", "on"), ""),
    (33, "ac", note("wait-reschedule-timeout", "29"), "W"),
    (33, "ac", variable("MINDIO_WAIT_MINDX_TIME", value="3601"), "W"),
    (33, "ac", variable("MINDIO_WAIT_MINDX_TIME", value="3600"), ""),
    (33, "ac", note("wait-reschedule-timeout", "30"), ""),
    (34, "ac", RECOVER + variable("POD_IP"), "W"),
    (34, "ac", RECOVER + variable("TTP_PORT"), "W"),
    (34, "ac", RECOVER + container("ports", []), "W"),
    (34, "ac", RECOVER, ""),
    (35, "ac", RECOVER + reset(GONE), "W"),
    (35, "ac", GRACE + label("subHealthyStrategy", "graceExit") + reset(GONE), "W"),
    (35, "ac", GRACE + reset(GONE), ""),
    (36, "ac", reset("metadata", "namespace", "other"), "E"),
    (36, "ac", reset("metadata", "labels", GONE), "E"),
    (36, "ac", reset("data", GONE), "E"),
    (36, "ac", reset("metadata", "namespace", "default"), ""),
    (37, "vc", task("volumes", volumes("rings-config-other")), "E"),
    (37, "vc", MOUNTED + rings("metadata", "namespace", "other"), "E"),
    (37, "vc", MOUNTED + rings("data", "hccl.json", '{"status":"new"}'), "E"),
    (37, "vc", MOUNTED + rings("data", "hccl.json", "{"), "E"),
    (37, "vc", MOUNTED + label("ring-controller.atlas", "ascend-910b"), "E"),
    (37, "vc", MOUNTED + rings(GONE), ""),
    (37, "ac", worker("volumes", volumes()) + label("ring-controller.atlas", GONE), ""),
    (38, "vc", MOUNTED + FORCE, "W"),
    (38, "vc", MOUNTED, ""),
    (39, "deploy", template("spec", "volumes", volumes()) + template("metadata", GONE), "E"),
    (39, "deploy", template("spec", "volumes", volumes()), ""),
    (39, "deploy", template("metadata", GONE), ""),
    (40, "deploy", spec("replicas", 2), "W"),
    (
        40,
        "deploy",
        spec("replicas", 2)
        + template("metadata", "annotations", "huawei.com/schedule_minAvailable", "2"),
        "",
    ),
    (41, "ac", label("fault-schedulling", "force"), "W"),
    (41, "ac", label("Fault_Scheduling", "force"), "W"),
    (41, "vc", label("subhealthy-strategy", "ignore"), "W"),
    (41, "ac", note("recovery-strategy", "recover"), "W"),
    (41, "ac", note("huawei.com/schedule-policy", "chip4-node8"), "W"),
    (41, "ac", note("hauwei.com/recover_policy_path", "pod"), "W"),
    (41, "deploy", template("metadata", "labels", "pod-reschedule", "on"), "W"),
    (41, "ac", label("elastic-scheduling", "on") + note("tp-block", "8"), ""),
    (41, "ac", label("example.com/fault-scheduling", "force"), ""),
    (32, "vc", LAUNCHED + label("fault-scheduling", "force") + DUMP, "W"),
    (32, "vc", LAUNCHED + label("fault-scheduling", "force") + DUMP + RECOVERY_ON, ""),
]


def changed(kind, changes):
    objects = clean(kind)
    for (*path, last), value in changes:
        parent = objects
        for key in path:
            parent = parent[key] if isinstance(parent, list) else parent.setdefault(key, {})
        if value is GONE:
            del parent[last]
        else:
            parent[last] = copy.deepcopy(value)
    return list(objects.values())


def documents(objects):
    return parse_documents(yaml.dump_all(objects, Dumper=yaml.CSafeDumper).encode())


def live_advice(objects):
    return advise(parse_documents(json.dumps(objects).encode()))


@pytest.mark.parametrize(("rule", "kind", "changes", "expected"), CASES)
def test_rule(rule, kind, changes, expected):
    objects = changed(kind, changes)
    found = check(documents(objects))
    level, *others = expected.split() or [""]
    assert {one.level[0].upper() for one in found if one.rule == rule} == set(level)
    assert {one.rule for one in found} - {rule} == set(map(int, others))
    assert all(one.line and one.cause and one.fix for one in found)
    live = live_advice(objects)
    assert {one.rule for one in live} == {one.rule for one in found}


def test_every_rule_has_a_case_that_trips_it_and_one_that_does_not():
    covered = {(rule, bool(expected)) for rule, _, _, expected in CASES}
    assert covered == {(rule, trips) for rule in range(1, 42) for trips in (True, False)}
    assert sorted(RULES) == list(range(1, 46))  # test_kinds.py has the cases of the last four


def test_grace_over_time_is_the_clusters():
    job = documents(changed("ac", GRACE))
    assert {one.rule for one in check(job, grace_over_time=30)} == {27}
    assert check(job, grace_over_time=31) == []


def paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*path, key))


@pytest.mark.parametrize("kind", ["ac", "vc", "deploy"])
def test_no_value_in_any_place_makes_a_rule_fail(kind):
    errors = 0
    for path in paths(clean(kind)):
        for junk in (None, -1, "x", [[]], {"a": {}}) if path[1:] not in ((), ("kind",)) else ():
            objects = changed(kind, [*RECOVER, *RETRIES, (path, junk)])
            errors += any(one.level == "error" for one in live_advice(objects))
    assert errors > 50


@pytest.mark.parametrize("change", [role("Worker", "x"), role("Worker", "template", "x")])
def test_an_unreadable_role_is_not_also_reported_as_empty(change):
    assert {one.rule for one in check(documents(changed("ac", RECOVER + change)))} == {0}

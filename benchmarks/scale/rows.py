"""The measurements. Each takes a rig whose server runs, and returns its figures."""

import itertools
import threading
import time
from contextlib import ExitStack

from benchmarks.signals import percentiles
from tests.support.kubernetes_objects import DeviceFault
from tests.support.waiting import until

BROKEN = [DeviceFault(0, "8C084E00", "SeparateNPU")]
STORM_WATCH = 6
SPACING = 0.05  # between samples, so that they spread over the server's periodic work


def idle(server, seconds):
    before = server.cpu()
    time.sleep(seconds)
    return {"cpu_percent": round(100 * (server.cpu() - before) / seconds, 1)}


def settling(rig):
    """From the first decision until all agents have come, and all jobs have been written."""
    until(rig.agents.last_greeted, "the agents", 600)
    rig.settle()
    return {"after_s": round(time.time() - rig.server.started)}


def _answered(client, report, arguments, expected):
    """When the report was made, and how long its signal took."""
    began = time.time()
    report(*arguments)
    signal = client.receive(60)
    assert signal and signal.type == expected, signal
    return began, time.time() - began


def recover(rig, job, client):
    """A reported fault of pod 1, which is replaced in place. Returns the times of its signals."""
    stop = _answered(client, client.report_fault, [[8]], "stopTrain")
    blame = _answered(client, client.report_stopped, [], "globalFault")
    strategy = _answered(client, client.offer, [["recover", "exit"]], "changeStrategy")
    rig.replace_pod(job, 1, job.nodes[1])
    time.sleep(SPACING)
    client.report_result("recover")
    return [stop, blame, strategy]


def _signal_times(rig, is_enough):
    samples = []
    with ExitStack() as stack:
        jobs = rig.layout.probes
        clients = [stack.enter_context(rig.server.client(job)) for job in jobs]
        turns = itertools.cycle(zip(jobs, clients, strict=True))
        while not is_enough(samples):
            samples += recover(rig, *next(turns))
            time.sleep(SPACING)
    return samples


def signals(rig, count):
    samples = _signal_times(rig, lambda samples: len(samples) >= 3 * count)
    return percentiles([took for _, took in samples])


def _decisions(rig, jobs):
    """When the journal took each job's first decision."""
    decided, waiting = {}, {job.uid for job in jobs}

    def have_come():
        for line in rig.server.news():
            if line.get("job") in waiting and line["message"].startswith("decision"):
                decided.setdefault(line["job"], line["time"])
        return len(decided) == len(waiting)

    time.sleep(SPACING)
    until(have_come, "the decisions")
    return list(decided.values())


def _job_is_deleted(rig, job):
    rig.api.remove(rig.specimens.of_job(job))
    rig.layout.small.remove(job)


def _deletions(rig, jobs):
    """When the DELETE of each job's last pod arrived."""
    names, deleted = {job.pod_name(len(job.nodes) - 1) for job in jobs}, {}

    def have_come():
        for at, method, path in rig.api.writes():
            if method == "DELETE" and (name := path.rpartition("/")[2]) in names:
                deleted.setdefault(name, at)
        return len(deleted) == len(names)

    until(have_come, "the deletions")
    return list(deleted.values())


def agent_faults(rig, jobs):
    """From an agent's report to the committed decision to replace a pod, and to its DELETE."""
    samples, deletions = [], []
    for job in jobs:
        began = rig.agents.report([job.nodes[-1].name], "SeparateNPU")
        samples.append(_decisions(rig, [job])[0] - began)
        deletions.append(_deletions(rig, [job])[0] - began)
        rig.agents.report([job.nodes[-1].name], "")
        _job_is_deleted(rig, job)
        time.sleep(SPACING)
    return percentiles(samples) | {"to_delete": percentiles(deletions)}


def large_job(rig, count):
    """From a pod's loss to the recovery's result on the PodGroup. All others answer at once."""
    job, samples = rig.layout.large, []
    with rig.server.client(job) as client:
        for turn in range(count):
            rank, spare = turn + 1, rig.layout.spare.pop()
            rig.layout.spare.insert(0, job.nodes[rank])
            lost = rig.specimens.pod(job, rank)
            job.nodes[rank] = spare
            successor = rig.specimens.pod(job, rank)
            time.sleep(3)
            rig.api.writes()
            began = time.time()
            rig.api.remove([lost])
            _answered(client, client.report_fault, [[8 * rank]], "stopTrain")
            _answered(client, client.report_stopped, [], "globalFault")
            rig.api.put([successor])
            _answered(client, client.offer, [["recover", "exit"]], "changeStrategy")
            reported = time.time()
            client.report_result("recover")
            time.sleep(2)
            marks = [at for at, _, path in rig.api.writes() if path.endswith(job.group_name)]
            assert marks[-1] > reported, "the result has not been written"
            samples.append(marks[-1] - began)
    return {"pods": len(job.nodes), **percentiles(samples)}


def storm(rig, jobs, by_agents):
    """A node of each job fails, all at once, while other jobs go through recoveries."""
    nodes, over, others = [job.nodes[-1] for job in jobs], threading.Event(), []

    def stand_by():
        if not rig.is_unlabelled:  # or no job has a client
            others.extend(_signal_times(rig, lambda _: over.is_set()))

    bystanders = threading.Thread(target=stand_by)
    rig.server.news()
    rig.api.writes()
    bystanders.start()
    time.sleep(2)
    try:
        if by_agents:
            began = rig.agents.report([node.name for node in nodes], "SeparateNPU")
        else:
            began = rig.api.report(nodes, BROKEN)
        # Reading the log here would hold up the thread that times the others.
        time.sleep(STORM_WATCH)
    finally:
        over.set()
        bystanders.join()
    decided = max(_decisions(rig, jobs))
    assert decided < began + STORM_WATCH, "the storm outlasted the watch on other jobs"
    deleted = max(_deletions(rig, jobs))
    meanwhile = [took for at, took in others if began < at + took and at < decided]
    return {
        "nodes": len(nodes),
        "decided_s": round(decided - began, 2),
        "deleted_s": round(deleted - began, 1),
        "others": {"samples": len(meanwhile), **(percentiles(meanwhile) if meanwhile else {})},
    }


def restart(rig, linger):
    """SIGKILL and a new start. `linger` outlasts the time after which an agent counts as silent."""
    server = rig.server
    server.kill()
    server.news()
    server.start()
    figures = {"deciding_s": rig.time_to_decide(rig.layout.latecomer)}
    greeted = until(rig.agents.last_greeted, "the agents", 600)
    rig.stalls.watch()
    time.sleep(linger)
    suspected = [line for line in server.news() if "silent" in line["message"]]
    return figures | {
        "agents_back_s": round(greeted - server.started, 1),
        "taken_for_silent": len(suspected),
        "stall_ms_after": rig.stalls.longest_ms(),
        "peak_mib": server.mib("VmHWM"),
    }

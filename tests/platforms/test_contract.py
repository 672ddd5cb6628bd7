"""What every platform must do, on its real scheduler. Slurm takes root, so its output is replayed.

For the platform NAME, `tests/platforms/NAME/contract.py` has an async context manager
`scheduler(folder)`. It runs one job of three pods, and gives an object with:

- `settings`: what the platform needs to reach the scheduler, and to be allowed to delete pods;
- `pods()`: the UID of each pod that runs, by name, as the scheduler itself has it;
- `replace(name)`: starts a successor of a deleted pod, unless the scheduler does so itself;
- `fail(name, text)`: makes a pod log `text` and exit with an error;
- `requeues`, if the job gets no single new pod, and is started again whole.
"""

from importlib import import_module

import pytest

from clusterd.core.model import events
from clusterd.core.model.effects import CaughtUp, DeletePod, JobRef, PodRef, Write
from clusterd.settings.model import PLATFORMS
from tests.support.platforms import running_platform
from tests.support.recording_engine import RecordingEngine
from tests.support.waiting import eventually


class UnknownWrite(Write, frozen=True):
    pass


def test_platforms_are_found_by_folder():
    assert {"kubernetes", "local"} <= set(PLATFORMS)


@pytest.mark.parametrize("name", PLATFORMS)
async def test_the_contract(name, tmp_path):
    engine = RecordingEngine()
    async with (
        import_module(f"tests.platforms.{name}.contract").scheduler(tmp_path) as scheduler,
        running_platform(name, engine, tmp_path, **scheduler.settings) as platform,
    ):
        assert platform.capabilities.runs_pods
        job, pods = await reports_everything_before_synced(engine, scheduler)
        engine.issue(CaughtUp())
        if getattr(scheduler, "requeues", False):
            pods = (await requeues_exactly_once(engine, scheduler, job, pods))[::-1]
        else:
            await deletes_exactly_one_uid(engine, scheduler, job, *pods[:2])
        await answer_to(engine, UnknownWrite(job))
        await has_a_failed_pod_diagnosed(engine, scheduler, pods[2])


async def answer_to(engine, write):
    """Returns the error."""
    before = len(engine.seen(events.Written))
    engine.issue(write)
    [answer] = await eventually(lambda: engine.seen(events.Written)[before:])
    assert answer.write == write
    return answer.error


async def reports_everything_before_synced(engine, scheduler):
    await eventually(lambda: engine.seen(events.Synced))
    first = engine.events[: engine.events.index(events.Synced())]
    nodes = {event.name for event in first if isinstance(event, events.NodeSeen)}
    [spec] = {e.spec.id: e.spec for e in first if isinstance(e, events.JobSeen)}.values()
    pods = {e.pod.rank: e.pod for e in first if isinstance(e, events.PodSeen)}
    assert (spec.size, sorted(pods)) == (3, [0, 1, 2])
    assert {pod.name: pod.uid for pod in pods.values()} == scheduler.pods()
    assert all(pod.job == spec.id and pod.node in nodes for pod in pods.values())
    return JobRef(spec.id, spec.namespace, spec.name, spec.group), [pods[n] for n in range(3)]


async def requeues_exactly_once(engine, scheduler, job, pods):
    """Returns the pods of the next attempt."""
    writes = [DeletePod(job, PodRef(p.uid, job.namespace, p.name), False, "a test") for p in pods]
    for write in writes:
        assert await answer_to(engine, write) == ""
    await eventually(lambda: len(engine.seen(events.PodGone)) == 3)
    scheduler.replace(pods[0].name)
    successors = scheduler.pods()
    assert not set(successors.values()) & {pod.uid for pod in pods}
    await eventually(lambda: engine.seen(events.PodSeen)[-1].pod.uid in successors.values())
    assert await answer_to(engine, writes[0]) == ""
    assert scheduler.pods() == successors
    return [event.pod for event in engine.seen(events.PodSeen)[-3:]]


async def deletes_exactly_one_uid(engine, scheduler, job, pod, neighbour):
    def deletion(uid, name):
        return DeletePod(job, PodRef(uid, job.namespace, name), force=True, reason="a test")

    before = scheduler.pods()
    assert await answer_to(engine, deletion("an-earlier-uid", neighbour.name)) == ""
    assert scheduler.pods() == before

    assert await answer_to(engine, deletion(pod.uid, pod.name)) == ""
    await eventually(lambda: engine.seen(events.PodGone))
    assert await answer_to(engine, deletion(pod.uid, pod.name)) == ""

    scheduler.replace(pod.name)
    successor = await eventually(lambda: scheduler.pods().get(pod.name))
    await eventually(lambda: any(e.pod.uid == successor for e in engine.seen(events.PodSeen)))
    assert await answer_to(engine, deletion(pod.uid, pod.name)) == ""
    assert scheduler.pods() == before | {pod.name: successor}
    assert engine.seen(events.PodGone) == [events.PodGone(pod.uid)]


async def has_a_failed_pod_diagnosed(engine, scheduler, pod):
    scheduler.fail(pod.name, "CUDA out of memory\n")
    [event] = await eventually(lambda: engine.seen(events.PodDiagnosed))
    found = event.diagnosis
    assert (event.job, found.pod, found.node) == (pod.job, pod.name, pod.node)
    assert found.cause == "device_oom"

"""Starts other cores from a running one's store, and holds them against it and each other."""

import msgspec
from msgspec.structs import replace

from clusterd import drivers
from clusterd.core.model import effects, events
from clusterd.core.step import Core
from tests.support.simulation_platform import reordered


def _plain(thing):
    return msgspec.to_builtins(thing, order="deterministic")


def _started(store, config, observations, now):
    core = Core(config, drivers.find(), store.load(), now)
    output = core.step([*observations, events.Synced()], now)
    assert not output.errors, output.errors
    writes = sorted(str(_plain(e)) for e in output.effects if isinstance(e, effects.Write))
    return core, writes


def _on_nodes(core):
    """What is decided of each node. Whether its agent is heard starts afresh, as it must.

    So does the quiet time after which its incident closes.
    """
    return {
        name: _plain([replace(node.record, losses={}, incident=None), node.view.findings])
        for name, node in core.world.nodes.items()
    }


def _fault_set(job):
    state = job.record.drivers.get("mindcluster")
    return state and state.faults


def _on_jobs(core, *fields):
    return {
        key: _plain([*(getattr(job.record, field) for field in fields), _fault_set(job)])
        for key, job in core.world.jobs.items()
    }


def _check_same(before, after, complaint):
    for name in before.keys() | after.keys():
        was, now = before.get(name), after.get(name)
        assert was == now, f"{complaint}: {name} was {was}, and is {now}"


def check_restart(live, store, config, observations, now, rng):
    (one, writes), (other, other_writes) = (
        _started(store, config, reordered(observations, rng), now) for _ in range(2)
    )
    kept = (
        "pending_strikes",
        "armed",
        "deferred",
        "related_findings",
        "attempt",
        "reschedulings",
    )
    assert writes == other_writes, "the order of observations changes what is written"
    assert _on_nodes(one) == _on_nodes(other), "the order of observations changes a node"
    assert _on_jobs(one, *kept) == _on_jobs(other, *kept), "their order changes a job"
    _check_same(_on_nodes(live), _on_nodes(one), "a restart changes a node")
    _check_same(_on_jobs(live, *kept), _on_jobs(one, *kept), "a restart changes a job")

"""Bugs to plant in the core, to show that the simulation would find them."""

from contextlib import contextmanager
from unittest import mock

from clusterd.core import incident_log, restore
from clusterd.core.jobs import reconcile, strategy, trial
from clusterd.core.jobs.rescheduling import decision
from clusterd.core.model.incidents import Outcome
from clusterd.core.model.repairs import Executor
from clusterd.core.nodes.repair import drain, slots, verification
from clusterd.core.safety import limits
from clusterd.drivers.mindcluster import lost_reports, mailbox, plan, steps
from clusterd.drivers.mindcluster.state import state_of
from tests.support.simulation import BrokenInvariantError, Simulation, run
from tests.support.simulation_repairs import RepairSimulation


def _ignore_offers(unavailable):
    def planted(*arguments):
        why = unavailable(*arguments)
        return "" if "does not offer" in why else why

    return planted


def _never_unpause(set_suspended):
    return lambda cx, job, paused: paused and set_suspended(cx, job, paused)


def _no_blank(send):
    def planted(cx, job, signal):
        send(cx, job, signal)
        state_of(job).mailbox.stop_is_open = False

    return planted


def _conclude_as(outcome):
    return lambda _: lambda cx, job, _: incident_log.conclude(cx, job, outcome, "planted")


def _always_replaced(has_replaced):
    return lambda job, incident: has_replaced(job, incident) or not job.policy.process_recovery


def _always(result):
    return lambda _: lambda *arguments, **named: result


# What goes wrong, the function to replace, and how to make the replacement from the original.
BUGS = {
    "sends a strategy that was not offered": (strategy, "unavailable", _ignore_offers),
    "tells a replacement pod to exit": (mailbox, "_as_of_now", lambda _: lambda job, sent: sent),
    "leaves recovery paused": (steps, "set_suspended", _never_unpause),
    "ignores the budget": (decision, "budget", lambda _: lambda policy: None),
    "ignores the cap": (limits, "refusal", lambda _: lambda cx, *_: limits.why_paused(cx)),
    "waits for a lost report": (lost_reports, "assume_answer", _always(None)),
    "ignores a late device fault": (plan, "why_restart_cannot_work", _always("")),
    "kills straight after a stop": (mailbox, "_send", _no_blank),
    "crowds its signals": (mailbox, "_is_due", _always(True)),
    "trusts a restart": (trial, "begin", _conclude_as(Outcome.RECOVERED)),
    "splits a crash loop": (incident_log, "note_relapse", _conclude_as(Outcome.RELAPSED)),
    "takes any fault for a stop": (reconcile, "_has_replaced_pods", _always_replaced),
}
REPAIR_BUGS = {
    "repairs under a job": (drain, "in_the_way", _always([])),
    "trusts a repair": (verification, "doubt", _always("")),
    "ignores the cap on repairs": (slots, "refusal", _always(None)),
    "repeats any order": (
        restore,
        "repeat_order",
        lambda it: lambda cx, n, *_: it(cx, n, *Executor),
    ),
}


@contextmanager
def planted(bug):
    module, name, spoil = (BUGS | REPAIR_BUGS)[bug]
    with mock.patch.object(module, name, spoil(getattr(module, name))):
        yield


def first_catch(bug, seeds):
    """What the first failing seed says, or None."""
    with planted(bug):
        for seed in seeds:
            try:
                run(seed, RepairSimulation if bug in REPAIR_BUGS else Simulation)
            except BrokenInvariantError as broken:
                return str(broken)
    return None

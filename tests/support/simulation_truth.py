"""What the simulation checks of the things that people are told."""

import math

from clusterd.core.model import events
from clusterd.core.model.faults import OPERATOR, Health, Suppression
from clusterd.core.model.incidents import Action, Outcome
from clusterd.core.model.nodes import AgentState
from clusterd.core.model.pods import PodPhase
from clusterd.store import derived


def check_node(view):
    counted = [f for f in view.faults if f.suppression is not Suppression.OVERRIDE]
    assert all(f.source != OPERATOR for f in view.faults), "planned work is shown as a fault"
    assert view.health is not Health.FAULTY or counted, "planned work makes a node faulty"
    if view.health is Health.HEALTHY:
        assert not any(f.stops_jobs for f in counted), "a broken node is called healthy"
        assert view.agent is not AgentState.SILENT, "an unheard node is called healthy"
    if view.refusal and not (view.holds or view.planned_work):
        assert derived.needs_person(view), "a broken node stays in service, and nobody is asked"


class Incidents:
    """Judges each incident as it is stored, by what has happened to the job's pods."""

    def __init__(self, simulation):
        self._simulation = simulation
        self._crashed, self._disturbed, self._opened, self._ended = {}, {}, {}, {}

    def hear(self, batch):
        now = self._simulation.now
        for event in batch:
            if isinstance(event, events.PodGone):
                self._disturbed[event.uid.partition("-")[0]] = now
            elif isinstance(event, events.PodSeen) and not (pod := event.pod).is_up:
                self._disturbed[pod.job] = now
                if pod.phase is PodPhase.FAILED and not (pod.backup or pod.terminating):
                    self._crashed[pod.job] = now

    def check(self, incident):
        simulation = self._simulation
        if (job := simulation.jobs.get(incident.job)) is None:
            return
        held = (one for one in incident.evidence if one.fault and "operator" in one.fault.message)
        assert not any(held), "planned work is shown as a fault"
        if incident.id not in self._opened:
            self._opened[incident.id] = simulation.now
            self._check_new(job, incident)
        if incident.outcome is Outcome.RECOVERED and not (job.role or incident.counts_steps):
            self._check_recovered(job, incident)
        if incident.outcome is not Outcome.OPEN:
            self._ended[job.id] = incident, simulation.now
            simulation.seen["crash loop"] += incident.relapses > 0

    def _check_new(self, job, incident):
        before, at = self._ended.get(job.id, (None, 0))
        if before and before.outcome is Outcome.RELAPSED and at == self._simulation.now:
            is_loop = job.spec.policy.is_gang and before.is_crash and incident.is_crash
            assert not is_loop, "a crash loop is several incidents"

    def _check_recovered(self, job, incident):
        simulation = self._simulation
        simulation.seen["trial"] += 1
        ran = simulation.now - self._crashed.get(job.id, -math.inf)
        assert ran >= simulation.config.waits.recovery_wait - 1, "it is called recovered too soon"
        stopped = self._disturbed.get(job.id, -math.inf) > self._opened[incident.id] - 5
        stopped |= incident.action is not Action.NONE  # its processes may have restarted in place
        assert stopped or not incident.evidence[0].fault, "a job that ran on is billed"

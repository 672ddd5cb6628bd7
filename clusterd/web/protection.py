"""Says whether a job is protected, and what protection would have done where it is off."""

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from clusterd.core.model.config import Rescheduling
from clusterd.core.model.pods import JobSpec
from clusterd.core.model.policy import Eviction
from clusterd.store import totals
from clusterd.times import DAY
from clusterd.web.models import ServerState
from clusterd.web.words import count

DAYS = 7
SWITCH = "Set reschedule=all to turn protection on."


class WouldHave(BaseModel):
    """What protection would have done, and nothing did."""

    nodes: int = Field(description="That would be isolated now, in whole or part.")
    jobs: int = Field(description=f"Whose pods would have been replaced in the last {DAYS} days.")
    pods: int = Field(description="Of those jobs.")
    text: str = Field(description="The same in words. Empty if there is nothing to say.")


def would_have(connection: Connection, server: ServerState, nodes: int, now: float) -> WouldHave:
    mode = server.reschedule
    jobs, pods = totals.would_replace(connection, now - DAYS * DAY)
    how = ", as far as the limits on harm allow"
    if mode is not Rescheduling.OFF:
        how = ", and still take pods" if nodes > 1 else ", and still takes pods"
    parts = [f"{count(nodes, 'node')} would be isolated{how}."] if nodes else []
    if pods and mode is not Rescheduling.ALL:
        replaced = f"{count(pods, 'pod')} of {count(jobs, 'job')}"
        parts.append(f"In the last {DAYS} days, {replaced} would have been replaced.")
    if not server.has_platform:
        parts = ["This server has no platform, so it keeps no work off a broken node."]
    elif mode is Rescheduling.OFF:
        parts = ["This server only watches.", *parts, SWITCH]
    return WouldHave(nodes=nodes, jobs=jobs, pods=pods, text=" ".join(parts))


def of_job(spec: JobSpec, mode: Rescheduling) -> str:
    policy = spec.policy
    if objection := spec.controller.objections.get(""):
        return f"It is watched, and its pods are not deleted, because {objection}."
    if policy.protected is False:
        if mode in (Rescheduling.ALL, Rescheduling.OFF):
            return (
                "It is not protected: the label clusterd/protect, on it or its namespace, is off."
            )
        return "It is not protected. That takes reschedule=all, or the label clusterd/protect=on."
    if policy.protected is None:
        if policy.eviction is Eviction.OFF:
            return "Its recovery labels allow no eviction, so its pods are never deleted."
        if mode is Rescheduling.OFF:
            return "Its recovery labels allow eviction, but this server only watches."
        return "Its recovery labels decide which of its pods are replaced."
    if mode is Rescheduling.OFF:
        return f"It is not protected, because this server only watches. {SWITCH}"
    if mode.yields_to_plugin and spec.other_rescheduler:
        return f"This server deletes none of its pods, because {spec.other_rescheduler}."
    if not policy.is_gang:
        return "It is protected: after a fault, only its faulty pods are replaced."
    return "It is protected as a gang: after a fault, all its workers start again."

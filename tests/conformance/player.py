"""Plays one scenario's steps, and checks or records what the server does."""

import difflib
import json
import time
from collections.abc import Callable
from typing import Any

import yaml

from tests.conformance.client import ENDED, NOT_A_REFUSAL, NOTHING, Client
from tests.conformance.names import Names
from tests.conformance.normalise import normalise, without_extras
from tests.conformance.pace import Pace, ticks
from tests.conformance.probes import ABSENT, Probes
from tests.conformance.stage import Stage
from tests.support.kubernetes_admin import Admin
from tests.support.kubernetes_objects import Json


class MismatchError(Exception):
    """The server did something other than what the step expects."""


def _diff(expected: Any, seen: Any) -> str:
    left, right = (yaml.safe_dump(side).splitlines() for side in (expected, seen))
    return "\n".join(difflib.unified_diff(left, right, "expected", "seen", lineterm="", n=6))


def _same(expected: Any, seen: Any) -> bool:
    """Unlike ==, this tells false from 0."""
    return json.dumps(expected, sort_keys=True) == json.dumps(seen, sort_keys=True)


class Player:
    def __init__(self, api: Admin, address: str, index: int, pace: Pace, record: bool) -> None:
        self._names, self._pace, self._record = Names(index), pace, record
        self._stage = Stage(api, self._names, pace)
        self._probes = Probes(self._stage)
        self._client = Client(address, self._names, pace)
        self._recorded: dict[str, Any] = {}

    def close(self) -> None:
        self._client.close()

    def play(self, steps: list[Json]) -> None:
        for number, step in enumerate(steps, 1):
            verb, target = next(iter(step.items()))
            try:
                self._play(verb, self._names.fill(target), step)
            except MismatchError as mismatch:
                raise MismatchError(f"step {number}, {verb}: {target}\n{mismatch}") from None

    def _play(self, verb: str, target: Any, step: Json) -> None:
        client, fields = self._client, self._names.fill(step.get("with", {}))
        deadline = self._pace.deadline + step.get("timer", 0)
        match verb:
            case "connect":
                if problem := client.connect(step.get("as", "signals"), target):
                    raise MismatchError(problem)
            case "subscribe":
                client.subscribe(step["as"], target, fields, self._pace.settle)
            case "silence":
                seen = client.streams[target].next(self._pace.quiet)
                if seen not in (NOTHING, ENDED) and "grpc" not in seen:
                    raise MismatchError(_diff(NOTHING, self._clean(seen)))
            case "call":
                self._once(step, client.call(target, fields))
            case "next":
                self._once(step, client.streams[target].next(deadline))
            case "poll":
                self._eventually(step, deadline, lambda: client.call(target, fields))
            case "latest":
                self._eventually(step, deadline, client.streams[target].latest)
            case "see":
                self._eventually(step, deadline, lambda: getattr(self._probes, target)(**fields))
            case _:
                getattr(self._stage, verb)(**target)

    def _clean(self, seen: Any) -> Any:
        return normalise(self._names.mask(seen))

    def _once(self, step: Json, raw: Json) -> None:
        seen = self._clean(raw)
        if self._record:
            if raw in (NOTHING, ENDED) or raw.get("grpc") in NOT_A_REFUSAL:
                raise MismatchError(f"nothing to record: {raw}")
            step["expect"] = seen
        elif not _same(step["expect"], seen):
            raise MismatchError(_diff(step["expect"], seen))

    def _eventually(self, step: Json, deadline: float, look: Callable[[], Any]) -> None:
        """States on the way there are not judged. With `holds`, the state must also last."""
        if self._record:
            step["expect"] = self._steady_state(step, deadline, look)
            return
        expected, seen = step["expect"], None
        for _ in ticks(deadline):
            if _same(expected, seen := without_extras(self._clean(look()), expected)):
                break
        for _ in ticks(self._pace.quiet) if step.get("holds") else ():
            if not _same(expected, seen):
                break
            seen = without_extras(self._clean(look()), expected)
        if not _same(expected, seen):
            raise MismatchError(_diff(expected, seen))

    def _steady_state(self, step: Json, deadline: float, look: Callable[[], Any]) -> Any:
        """The first state that lasts and, unless it `holds`, differs from the last recorded."""
        subject = json.dumps([next(iter(step.items())), step.get("with")])
        stale = [self._recorded[subject]] if subject in self._recorded else [ABSENT, NOTHING, {}]
        holds = step.get("holds")
        lasts = self._pace.quiet if holds else self._pace.settle
        state, since = None, time.monotonic()
        for _ in ticks(deadline + lasts):
            if (seen := self._clean(look())) != state:
                state, since = seen, time.monotonic()
            elif time.monotonic() - since > lasts and (holds or state not in stale):
                self._recorded[subject] = state
                return state
        raise MismatchError(f"no new steady state to record: {state}")

"""Keeps our drain on exactly the nodes that the core has closed. Another's is never touched."""

import asyncio
from collections.abc import Iterable

from clusterd import slurm_text
from clusterd.bounds import clean_text
from clusterd.core.model.effects import Effect, NodeChanged, NodeForgotten, PauseChanged
from clusterd.engine.leadership import Leadership
from clusterd.kubeclient.problems import Problems
from clusterd.platforms.slurm import commands, objects
from clusterd.platforms.slurm.commands import SlurmError
from clusterd.platforms.slurm.objects import OURS, Node
from clusterd.slurm_words import reword


def reason_for(text: str) -> str:
    """scontrol drops a quotation mark at the end."""
    return clean_text(f"{OURS} {reword(text)}", 200).replace('"', "'")


class Drains:
    def __init__(self, leadership: Leadership, problems: Problems) -> None:
        self._leadership, self._problems = leadership, problems
        self._seen: dict[str, Node] = {}
        self._closed: dict[str, str] = {}  # why, or empty for an open node
        self._held: set[str] = set()  # by an operator
        self._paused = False
        self._due: dict[str, None] = {}
        self._wake = asyncio.Event()
        self.lock = asyncio.Lock()  # from reading a node until it is written

    def on_effect(self, effect: Effect) -> None:
        if isinstance(effect, NodeChanged):
            name, reason = effect.node.name, effect.node.closed
            has_flipped = bool(reason) != bool(self._closed.get(name))
            self._closed[name] = reason
            (self._held.add if effect.node.holds else self._held.discard)(name)
            self._look_at(name, has_flipped)
        elif isinstance(effect, NodeForgotten):
            self._closed.pop(effect.name, None)
            self._held.discard(effect.name)
            self._problems.set(_subject(effect.name), "")
        elif isinstance(effect, PauseChanged):
            self._paused = effect.paused

    def update(self, nodes: list[Node]) -> None:
        self._seen = {node.name: node for node in nodes}
        for node in nodes:
            if node.reason or self._closed.get(node.name):
                self._look_at(node.name)

    def is_silent(self, name: str) -> bool:
        return name in self._seen and "NOT_RESPONDING" in self._seen[name].states

    def _look_at(self, name: str, in_any_case: bool = False) -> None:
        if (node := self._seen.get(name)) and (in_any_case or self._change(node)):
            self._due[name] = None
            self._wake.set()
        elif node:
            self._problems.set(_subject(name), "")

    def _change(self, node: Node) -> list[str]:
        """Returns what `scontrol update` must set, if anything."""
        reason = self._closed.get(node.name)
        if reason is None or node.is_closed_by_others:
            return []
        if not reason:
            verb = "RESUME" if "DOWN" in node.states else "UNDRAIN"
            return [f"State={verb}"] if node.is_closed and node.is_ours else []
        # A node that is only down may return by itself, as ReturnToService says.
        if "DRAIN" in node.states or (self._paused and node.name not in self._held):
            return []
        return ["State=DRAIN", f"Reason={reason_for(reason)}"]

    async def run(self) -> None:
        while await self._wake.wait():
            self._wake.clear()
            due, self._due = self._due, {}
            for name in due:
                try:
                    await self.settle(name)
                except SlurmError as error:  # the next poll queues it again
                    self._problems.set(_subject(name), str(error))

    async def settle(self, name: str) -> Node:
        """Returns the node as it is afterwards. Slurm cannot compare and set, so it reads first."""
        if not slurm_text.is_name(name):
            raise SlurmError(f"{name!r} is not safe to give to scontrol as a node's name")
        async with self.lock:
            node = await objects.fetch_node(name)
            if change := self._change(node):
                await self.write("update", f"NodeName={name}", *change)
                node = await objects.fetch_node(name)
        self._seen[name] = node
        self._problems.set(_subject(name), "")
        return node

    async def confirm(self, names: Iterable[str]) -> None:
        """Raises SlurmError unless each of these nodes that the core has closed takes no job."""
        for name in [name for name in names if self._closed.get(name) and name in self._seen]:
            if not (await self.settle(name)).is_closed:
                raise SlurmError(f"node {name} is not drained yet")

    async def write(self, *words: str) -> None:
        if not self._leadership.holds():
            raise SlurmError("this server is not sure that it leads")
        await commands.scontrol(*words)


def _subject(name: str) -> str:
    return f"Node {name} drain"

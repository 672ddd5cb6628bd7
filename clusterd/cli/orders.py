"""What `isolate`, `release` and `repair` share: the choice of nodes, the answer, and waiting."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer
from typer import Argument, Option

from clusterd.cli import output
from clusterd.cli.exits import FAILURE, WRONG_USE, fail

if TYPE_CHECKING:
    from clusterd.cli.api import Api

POLL = 2

Nodes = Annotated[list[str] | None, Argument(metavar="[NODE]...", help="Their names.")]
Selector = Annotated[
    str | None,
    Option(
        "--selector", "-l", metavar="LABELS", help="The nodes with these labels, as in kubectl."
    ),
]
Incident = Annotated[int | None, Option(min=1, metavar="N", help="The nodes of this incident.")]
DryRun = Annotated[
    bool, Option("--dry-run", help="Only show the nodes, and the jobs that run there.")
]


def targets(nodes: list[str] | None, selector: str | None, incident: int | None) -> dict[str, Any]:
    chosen = {"nodes": nodes or None, "selector": selector, "incident": incident}
    given = {name: value for name, value in chosen.items() if value is not None}
    if len(given) != 1:
        fail("give either the names of nodes, or --selector, or --incident", WRONG_USE)
    return {"node": nodes[0]} if nodes and len(nodes) == 1 else given


def _lines(answer: Any) -> Iterator[str]:
    yield answer["message"]
    for node in answer["nodes"]:
        jobs = f"Jobs there: {', '.join(node['jobs'])}." if node["jobs"] else ""
        if node["message"] != answer["message"]:
            yield f"  {node['message']} {jobs}".rstrip()
        elif jobs:
            yield jobs


def show(answer: Any, as_json: bool) -> None:
    output.show(answer, as_json, *_lines(answer))


def taken(answer: Any) -> list[str]:
    return [node["name"] for node in answer["nodes"] if not node["refused"]]


def end(answer: Any, failed: bool = False) -> None:
    raise typer.Exit(FAILURE if failed or len(taken(answer)) < len(answer["nodes"]) else 0)


def wait(api: "Api", names: Iterable[str], waits_for: Callable[[Any], str]) -> list[Any]:
    """Returns each node as it was when it had nothing more to wait for."""
    nodes = []
    for name in names:
        told = ""
        while what := waits_for(node := api.get(f"nodes/{quote(name, safe='')}")):
            if what != told:
                output.say(f"{name}: {what}", err=True)
            told = what
            api.close()  # the server would drop an idle connection
            time.sleep(POLL)
        if told:
            output.say(f"{name}: it is {node['phase']}", err=True)
        nodes.append(node)
    return nodes


def its_repair(node: Any) -> str:
    is_due = node["repair"] or node["repair_ordered_by"]
    return (node["repair_status"] or f"it is {node['phase']}") if is_due else ""

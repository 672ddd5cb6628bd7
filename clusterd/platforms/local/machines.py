"""Runs a node's agent. A virtual node's reboot is a restart of its agent with a new boot ID."""

import asyncio
import json
import os
import uuid
from collections.abc import Callable, Sequence

from clusterd.platforms.local.daemons import Daemon
from clusterd.platforms.local.nodes import LocalNode


def prepare(node: LocalNode) -> None:
    node.folder.mkdir()
    if node.virtual:
        os.mkfifo(node.button)
        press = ["/bin/sh", "-c", 'echo > "$0"', str(node.button)]
        node.site_file.write_text(json.dumps({"repair": {"reboot": press}}, ensure_ascii=False))
        _boot(node)


def _boot(node: LocalNode) -> None:
    boot_id = node.folder / "proc/sys/kernel/random/boot_id"
    boot_id.parent.mkdir(parents=True, exist_ok=True)
    boot_id.write_text(str(uuid.uuid4()))
    node.kernel_log.write_text("")


async def run_agent(
    node: LocalNode, agent: Daemon, arguments: Sequence[str], say: Callable[[str], None]
) -> None:
    """Returns when the agent has ended by itself."""
    while True:
        async with agent.running(arguments, {}) as process:
            if not node.virtual:
                await process.wait()
                return
            if not await _is_rebooted(node, process):
                return
        say(f"{node.name} reboots: its agent starts again, with a new boot ID")
        _boot(node)


async def _is_rebooted(node: LocalNode, process: asyncio.subprocess.Process) -> bool:
    loop, pressed = asyncio.get_running_loop(), asyncio.Event()
    button = os.open(node.button, os.O_RDWR)  # with no writer, it would read as ended
    loop.add_reader(button, pressed.set)
    waits = [asyncio.ensure_future(pressed.wait()), asyncio.ensure_future(process.wait())]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        return pressed.is_set()
    finally:
        for wait in waits:
            wait.cancel()
        loop.remove_reader(button)
        os.close(button)

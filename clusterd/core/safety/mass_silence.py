"""Detects agents that fall silent together, which points at our network and not at them."""

from bisect import bisect_left, bisect_right

from clusterd.core.context import Context
from clusterd.core.model.nodes import AgentState
from clusterd.core.model.state import Node

SHARE = 0.1
# In loss periods. After that they are judged one by one, under the cap.
PATIENCE = 10
# Likewise. Silent agents come due one by one, and each would otherwise cost a scan of the fleet.
COUNT_HOLDS_FOR = 0.01


def _quiet_agents(cx: Context) -> tuple[list[float], int]:
    """Returns when each quiet agent was last heard, and how many agents there are in all."""
    world, loss = cx.world, cx.waits.heartbeat_loss
    if world.quiet_agents is None or abs(cx.now - world.quiet_agents[0]) > COUNT_HOLDS_FOR * loss:
        heard = [n.heard for n in world.nodes.values() if n.agent is not AgentState.ABSENT]
        quiet = sorted(at for at in heard if cx.now - at > loss / 2)
        world.quiet_agents = cx.now, quiet, len(heard)
    return world.quiet_agents[1:]


def is_one_of_many(cx: Context, node: Node) -> bool:
    loss = cx.waits.heartbeat_loss
    quiet, agents = _quiet_agents(cx)
    together = bisect_right(quiet, node.heard + loss) - bisect_left(quiet, node.heard - loss)
    if together < 2 or together <= SHARE * agents:
        return False
    cx.reached(cx.now + loss)  # the others may return
    return not cx.reached(node.heard + PATIENCE * loss)

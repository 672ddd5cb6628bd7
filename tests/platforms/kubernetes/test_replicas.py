import pytest

from tests.support import kubernetes_objects as make
from tests.support.ascend_cluster import broken_chips, new_nodes
from tests.support.chaos import Replicas, ordeal
from tests.support.waiting import eventually


@pytest.mark.timeout(400)
async def test_two_replicas_lose_nothing(tmp_path, plane, space, postgres):
    async with Replicas(tmp_path, plane, space, postgres, count=2, lease=3) as replicas:
        recoveries, _, lost = await ordeal(replicas, ["SIGSTOP", "SIGKILL"], jobs=1, pause=1)
        assert recoveries >= 3
        assert lost["StopComplete"] >= 2

        leader = await replicas.settled()
        (standby,) = (replica for replica in replicas.all if replica is not leader)
        paused = await standby.call(
            "POST", "/api/v1/pause", json={"who": "ops", "reason": "a test"}
        )
        assert paused.is_success, paused.text
        assert replicas.count("journal", "text LIKE 'ops % the server: a test'") == 1

        (node,) = new_nodes(plane, space, 1)
        await eventually(lambda: broken_chips(plane, node) == "")
        for replica in replicas.all:
            replica.cable.cut()

        async def lease_is_lost():
            refused = await leader.call(
                "POST", "/api/v1/resume", json={"who": "ops", "reason": "-"}
            )
            return refused.status_code == 503 and await leader.state() == "database-lost"

        await eventually(lease_is_lost)
        plane.admin.put(make.device_info(node, [make.DeviceFault(1, "40F84E00", "SeparateNPU")]))
        await eventually(lambda: broken_chips(plane, node) == "Ascend910-1")
        for replica in replicas.all:
            replica.cable.is_cut = False
        await replicas.settled()

from pathlib import Path

import pytest

from clusterd.core.model.effects import RepairOrdered
from clusterd.core.model.repairs import Executor, RepairOrder, Step
from clusterd.platforms.local.cluster import Options, local_cluster
from clusterd.platforms.local.nodes import LocalNode
from clusterd.workloads.manifests import load_workload

SAMPLES = Path(__file__).parents[2] / "workloads/samples"


@pytest.mark.parametrize("virtual", [True, False])
async def test_only_a_virtual_node_is_drained_and_so_rebooted(tmp_path, virtual):
    """No process is started."""
    workload, answers = load_workload(SAMPLES / "train_job.yaml"), []
    async with local_cluster(workload, Options(), print, print) as cluster:
        cluster.nodes["a"], cluster._post = LocalNode("a", "", tmp_path, virtual), answers.append
        cluster._take(RepairOrdered("a", RepairOrder("1", Step.DRAIN, Executor.PLATFORM, "boot")))
    [answer] = answers
    assert (answer.node, answer.order, answer.error == "") == ("a", "1", virtual)

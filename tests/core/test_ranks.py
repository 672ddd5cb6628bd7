"""A pod's ranks follow those of the pods before it, whatever their sizes and their order."""

from itertools import accumulate, permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clusterd.core.model import events
from clusterd.core.model.pods import RoleSize
from clusterd.core.model.ranks import RankMap
from tests.support.story import Story

ROLES = st.lists(st.builds(RoleSize, st.integers(0, 3), st.integers(0, 8)), max_size=3)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(ROLES, st.dictionaries(st.integers(0, 12), st.integers(1, 8)))
def test_ranks_are_running_sums(roles, seen):
    listed = [role.ranks_per_pod for role in roles for _ in range(role.pods)]
    largest = max([1, *listed, *seen.values()])
    sizes = [seen.get(n, listed[n] if n < len(listed) else largest) for n in range(15)]
    ranks = RankMap(roles, seen)
    for pod_rank, (end, size) in enumerate(zip(accumulate(sizes), sizes, strict=True)):
        assert list(ranks.of_pod(pod_rank)) == list(range(end - size, end))
        assert all(ranks.pod_of(rank) == pod_rank for rank in range(end - size, end))


def devices(count):
    return {"devices": tuple(map(str, range(count))), "wants": count}


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_signals_name_the_same_ranks_whichever_pod_was_seen_last(order):
    story = Story()
    job = story.job(pods=3, strategies="recover").connect()
    assert story.core.world.jobs[job.id].ranks.of_pod(2) == range(16, 24)
    for rank in order:
        job.update(rank, **devices((1, 8, 4)[rank]), exit_code=0)
    assert job.report_fault(13).status is events.Status.INVALID
    story.fault("node-2", "1")
    job.report_fault(10)
    job.report_stop()
    assert job.heard() == ["stop ranks=10", "global ranks=9-12 pods=2"]


def test_a_pod_that_is_missing_has_the_size_of_its_role():
    story = Story()
    job = story.job(pods=3, strategies="recover", roles=(RoleSize(1, 1), RoleSize(2, 8)))
    job.remove(0)
    story.restart()
    assert story.core.world.jobs[job.id].ranks.of_pods([1, 2]) == list(range(1, 17))

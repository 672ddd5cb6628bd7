"""Where copies of the state go, which step is chosen after a fault, and how often they are made."""

import os
from collections import OrderedDict

import pytest
import torch
from torch.utils.data import DataLoader

from clusterd.client.launch.ranks import anonymous_file
from clusterd.client.training import Batches, memory, placement
from clusterd.client.training.memory import Memory
from clusterd.client.training.pace import Pace
from clusterd.client.training.packing import Packed, Packer, unpack
from clusterd.client.training.placement import Holdings, Part
from clusterd.client.training.weights import Weights

CPU = torch.device("cpu")


def job(nodes, per_pod, shards):
    """`nodes` has a letter for each pod."""
    return [
        Holdings(
            nodes[rank // per_pod],
            rank // per_pod,
            (Part("model", rank % shards, True), Part("state", rank, False)),
        )
        for rank in range(len(nodes) * per_pod)
    ]


def copied(ranks, *steps):
    duties = [placement.duties(ranks, rank) for rank in range(len(ranks))]
    return [
        each._replace(
            copies=frozenset((p.name, s) for p in (*duty.written, *duty.received) for s in steps)
        )
        for each, duty in zip(ranks, duties, strict=True)
    ]


def emptied(ranks, node):
    return [each._replace(copies=frozenset()) if each.node == node else each for each in ranks]


@pytest.mark.parametrize("nodes", ["ab", "abc", "abab", "aabb", "abcde", "aabbcc", "abcdefg"])
@pytest.mark.parametrize("per_pod", [1, 2, 3])
@pytest.mark.parametrize("shards", [1, 2, 1000])
def test_any_one_node_can_be_lost(nodes, per_pod, shards):
    ranks = [each._replace(differs=True) for each in copied(job(nodes, per_pod, shards), 6, 7)]
    for node in nodes:
        left = emptied(ranks, node)
        choice = placement.choose(left)
        assert choice.step == 7
        needy = set().union(*placement.missing(left, choice).values())
        assert needy == {rank for rank, each in enumerate(ranks) if each.node == node}


def test_a_replica_on_another_node_spares_the_transfer():
    duties = placement.duties(job("ab", 2, shards=2), 1)
    assert [part.kind for part in duties.sent] == ["state"]
    assert [part.kind for part in placement.duties(job("ab", 2, shards=1), 1).written] == ["state"]


def test_a_step_that_one_rank_did_not_reach_is_not_chosen():
    ranks = copied(job("a", 3, 1), 6, 7)
    ranks[2] = ranks[2]._replace(copies=frozenset([("state/2", 6)]))
    assert placement.choose(ranks).step == 6


@pytest.mark.parametrize("differs", [False, True])
def test_state_is_borrowed_only_if_it_is_the_same_on_all_ranks(differs):
    ranks = [each._replace(differs=differs) for each in copied(job("abcd", 1, 1), 7)]
    choice = placement.choose(emptied(emptied(ranks, "a"), "c"))
    assert choice is None if differs else choice.names[Part("state", 0, False)] == "state/1"


def test_copies_that_the_job_has_gone_on_without_are_disregarded():
    old = copied(job("ab", 1, 1), 9)[0]._replace(joined=1, trained=1)
    new = copied(job("ab", 1, 1), 8)[1]._replace(joined=2, trained=2)
    assert placement.choose(placement.current([old, new])).step == 8


@pytest.mark.parametrize(
    ("step", "stall", "transfer", "every"),
    [(1, 0.03, 0.9, 1), (1, 0.1, 0, 4), (1, 0.001, 2.5, 3), (0.002, 0.0009, 0, 1)],
)
def test_copies_are_spaced_to_cost_three_percent(step, stall, transfer, every):
    pace = Pace()
    pace.stalls.extend([100, 100, *[stall] * 5])
    pace.steps.append(step)
    pace.transfers.append(transfer)
    assert pace.every == every


def test_a_tree_comes_back_as_it_was():
    tensors = [torch.randn(3, 5).T, torch.tensor(2, dtype=torch.bfloat16), torch.empty(0, 4)]
    tensors += [torch.tensor([True]), torch.nn.Parameter(torch.ones(2)), torch.eye(2).to_sparse()]
    tree = unpack(Packed(OrderedDict(a=tensors, b=(1, "x", None))).to_buffer(), CPU)
    assert tree["b"] == (1, "x", None)
    for found, expected in zip(tree["a"], tensors, strict=True):
        assert type(found) is type(expected)
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_reused_description_follows_new_tensors_and_numbers():
    packer, tree = Packer(), {"moment": torch.zeros(2)}
    for change in [{}, {}, {}, {"moment": torch.ones(3)}, {}, {}, {"step": 1}, {}, {"step": 2}]:
        tree |= change
        tree["moment"] += 1
        found = unpack(packer.pack([dict(tree)]).to_buffer(), CPU)[0]
        torch.testing.assert_close(found, tree)


def test_moments_keep_a_finer_type_than_their_parameter():
    model = torch.nn.Linear(2, 2, dtype=torch.bfloat16)
    optimizer = torch.optim.SGD(model.parameters())
    optimizer.state[model.weight]["master"] = master = torch.rand(2, 2)
    weights = Weights(model, [optimizer])
    buffer = Packed(weights.capture("optimizers")).to_buffer()
    optimizer.state[model.bias]["later"] = 1
    weights.load("optimizers", unpack(buffer, CPU))
    assert list(optimizer.state) == [model.weight]
    assert torch.equal(optimizer.state[model.weight]["master"], master)


def test_only_whole_copies_are_found_and_old_ones_make_room():
    descriptor = anonymous_file()
    writer, reader = Memory(descriptor, 1, 2), Memory(descriptor, 0, 2)
    for step in range(100):
        index, buffer = writer.reserve("model/0", 1 << 20, {step - 1})
        buffer.fill_(step)
        assert reader.read(("model/0", step)) is None
        writer.commit(index, step, 1 << 20)
    assert writer.own_keys() == {("model/0", 98), ("model/0", 99)}
    assert reader.read(("model/0", 98)).unique().tolist() == [98]
    assert os.fstat(descriptor).st_blocks * 512 < 3 << 20
    os.close(descriptor)


def test_a_pods_limit_on_memory_counts(tmp_path):
    (tmp_path / "memory.max").write_text("5000\n")
    (tmp_path / "memory.stat").write_text("anon 1000\nfile 3000\nshmem 500\nanon_thp 7\n")
    assert memory._free_bytes(tmp_path) == 3500
    (tmp_path / "memory.max").write_text("max\n")
    assert memory._free_bytes(tmp_path) > 5000


@pytest.mark.parametrize("generator", [None, torch.Generator()])
def test_batches_go_on_from_any_place_in_any_epoch(generator):
    def batches():
        return Batches(DataLoader(range(10), 4, shuffle=True, generator=generator))

    first = batches()
    states, drawn = zip(
        *[(first.state_dict(), next(first).tolist()) for _ in range(9)], strict=True
    )
    epochs = [[row for batch in drawn[n : n + 3] for row in batch] for n in (0, 3, 6)]
    assert all(sorted(each) == list(range(10)) for each in epochs)
    assert len(set(map(tuple, epochs))) == 3
    for place, state in enumerate(states):
        torch.manual_seed(place)
        (later := batches()).load_state_dict(state)
        assert tuple(next(later).tolist() for _ in range(place, 9)) == drawn[place:]

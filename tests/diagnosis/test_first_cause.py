"""Causes among their echoes, errors that a job outlived, and long logs."""

import pytest

from clusterd.diagnosis.text import AHEAD, BLOCK
from tests.support.logs import diagnose, steps, traceback

LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:1] Connection closed by peer [192.0.2.1]:9"
TIMEOUT = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8)\n"
RETRIES = "n1:5:9 [0] NCCL WARN NET/IB : Got completion with error 12\n"
OOM = "torch.OutOfMemoryError: CUDA out of memory.\n"
XID = "gpu-7 kernel: NVRM: Xid (PCI:0000:3b:00): 79, pid=1\n"


def test_one_culprit_among_many_victims_in_one_log():
    victims = "".join(traceback(LOST, f"[rank{rank}]: ") for rank in range(500))
    verdict = diagnose(victims + traceback("KeyError: 'x'", "[rank700]: ") + victims)
    assert (verdict.cause, verdict.rank, verdict.evidence[0].line) == ("user_code", 700, 2004)
    assert [line.cause for line in verdict.also_seen] == ["peer_lost"]


@pytest.mark.parametrize(
    ("logs", "cause", "rank"),
    [
        ([TIMEOUT, RETRIES, OOM], "device_oom", 2),
        ([RETRIES, traceback("TypeError: no"), LOST], "user_code", 1),
        ([LOST, TIMEOUT, RETRIES + traceback("RuntimeError: step failed")], "rdma_link_error", 2),
        ([f"2026-03-04 10:05:00 {OOM}", f"2026-03-04 10:00:00 {RETRIES}"], "rdma_link_error", 1),
        ([f"2026-03-04T10:00:00Z {RETRIES}", f"2026-03-04T17:00:00+08:00 {OOM}"], "device_oom", 1),
        ([f"E0304 10:00:09 {TIMEOUT}", f"E0304 10:00:01 {TIMEOUT}"], "collective_timeout", 1),
        ([f"E0304 10:00:00.1 {LOST}", f"E0304 10:00:00.2 {TIMEOUT}"], "collective_timeout", 1),
        ([f"E0304 10:00:00 {LOST}", f"E0304 10:10:00 {TIMEOUT}"], "peer_lost", 0),
        ([LOST, TIMEOUT + traceback("ValueError: group is gone")], "collective_timeout", 1),
        ([f"E0304 10:00:00 {RETRIES}", f"Mar  4 10:00:05 {XID}"], "device_hardware", 1),
        ([f"E0304 10:00:00 {OOM}", f"Feb  1 10:00:05 {XID}"], "device_oom", 0),
    ],
)
def test_across_files_in_either_order(logs, cause, rank):
    named = [(f"logs/rank-{number}.log", log) for number, log in enumerate(logs)]
    for order in (named, named[::-1]):
        verdict = diagnose(dict(order))
        assert (verdict.cause, verdict.rank) == (cause, rank)


def test_the_silent_rank_is_pointed_out():
    verdict = diagnose({"0.log": TIMEOUT, "1.log": steps(3), "2.log": TIMEOUT})
    assert verdict.blames == "undetermined"
    assert verdict.notes[-1].endswith("There is none in 1.log.")


def test_errors_that_the_job_survived():
    handled = traceback("ValueError: bad image")
    assert diagnose(handled + steps(5)).cause == "healthy"
    assert diagnose(handled + steps(5)).also_seen[0].cause == "user_code"
    assert diagnose(OOM + steps(50) + TIMEOUT).cause == "collective_timeout"
    assert diagnose((handled + steps(30)) * 10 + traceback("KeyError: 1")).evidence[0].line == 344
    assert diagnose("No space left on device\n" + steps(50)).cause == "storage_full"


def test_other_ranks_steps_do_not_clear_a_failure():
    assert diagnose(traceback("KeyError: 1") + steps(4) + TIMEOUT).cause == "user_code"
    assert diagnose(f"[rank1]: {OOM}" + steps(50, "[rank0]: ")).cause == "device_oom"


@pytest.mark.parametrize("edge", [BLOCK, BLOCK - AHEAD, 2 * BLOCK - AHEAD])
@pytest.mark.parametrize("gap", ["\n", " "])
def test_a_match_across_the_edge_of_a_block(edge, gap):
    for before in range(edge - 30, edge + 1, 3):
        filler = (f"fine {gap}" * BLOCK)[: before - 1] + gap
        verdict = diagnose(f"{filler}CUDA \x1b[1mout of memory\r{gap}{filler}")
        assert [line.line for line in verdict.evidence] == [filler.count("\n") + 1]
        assert len(verdict.evidence[0].text) < 1300


def test_the_last_failure_is_found_after_a_flood_of_near_misses():
    flood = "WARNING retrying after ValueError: busy\n" * 20_000
    assert diagnose(flood + traceback("KeyError: 1")).evidence[0].text == "KeyError: 1"

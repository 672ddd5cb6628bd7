"""`reset.json`, which the training agent in each pod polls."""

from collections.abc import Iterable

from clusterd.mindcluster.gojson import Record

_HOT_RESET_POLICIES = ("reset", "restart")


class _Rank(Record, rename="pascal"):
    rank_id: int = 0
    logic_id: int = 0
    status: str = ""
    policy: str = ""
    initial_policy: str = ""
    error_code: list[int] | None = None
    error_code_hex: str = ""


class ResetFile(Record, rename="pascal"):
    rank_list: list[_Rank] = []
    update_time: int = 0
    retry_time: int = 0
    fault_flushing: bool = False
    graceful_exit: int = 0
    restart_fault_process: bool = False

    @property
    def in_hot_reset(self) -> bool:
        """Is true while the device plugin resets a chip. It owns the file until it is done."""
        return any(rank.policy in _HOT_RESET_POLICIES for rank in self.rank_list)


def faulty_ranks(ranks: Iterable[int]) -> list[_Rank]:
    return [_Rank(rank, status="fault") for rank in ranks]

import threading

import torch

from clusterd.client.training.group import Group


def test_an_old_group_whose_destructor_is_stuck_holds_up_no_recovery():
    began, may_end, ended = (threading.Event() for _ in range(3))

    class Stuck:
        def __del__(self):
            began.set()
            may_end.wait(30)
            ended.set()

    group = Group(torch.device("cpu"), None)
    group._discarded.append(Stuck())
    group.free_discarded()
    assert began.wait(30)
    assert not ended.is_set()
    may_end.set()

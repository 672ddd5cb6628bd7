import queue
import threading
import weakref

from clusterd.client.training.background import Background


def test_what_a_job_held_is_freed_before_it_is_answered():
    background, may_end, seen = Background("test"), threading.Event(), queue.SimpleQueue()

    def work():
        return may_end.wait()

    held, future = weakref.ref(work), background.submit(work)
    del work
    future.add_done_callback(lambda _: seen.put(held()))
    may_end.set()
    assert seen.get() is None
    assert future.result() is True
    background.close()

from clusterd.access import allowances
from clusterd.access.allowances import IdleCallers, TokenBucket


def test_a_bucket_refills_at_its_rate_up_to_its_burst():
    now = [0.0]
    bucket = TokenBucket(rate=2, burst=3, clock=lambda: now[0])
    assert [bucket.take() for _ in range(4)] == [True, True, True, False]
    now[0] = 0.5
    assert [bucket.take() for _ in range(2)] == [True, False]
    now[0] = 100
    assert sum(bucket.take() for _ in range(10)) == 3


def test_callers_queue_for_tokens_only_as_long_as_they_are_willing_to():
    bucket = TokenBucket(rate=2, burst=1, clock=lambda: 0)
    assert [bucket.reserve(max_wait=1) for _ in range(4)] == [0, 0.5, 1, None]


def spent(now):
    bucket = TokenBucket(rate=1, burst=1, clock=lambda: now[0])
    assert bucket.take()
    return bucket


def test_a_caller_is_remembered_only_until_its_bucket_is_full_again():
    now, idle = [0.0], IdleCallers()
    for second in range(100):
        now[0] = second / 2
        idle.put(second, spent(now))
    assert [caller for caller in range(100) if idle.take(caller)] == [98, 99]


def test_past_the_limit_the_longest_idle_caller_is_forgotten(monkeypatch):
    monkeypatch.setattr(allowances, "MAX_IDLE_CALLERS", 3)
    idle = IdleCallers()
    for caller in "abcde":
        idle.put(caller, spent([0.0]))
    assert [caller for caller in "abcde" if idle.take(caller)] == list("cde")

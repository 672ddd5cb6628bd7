import time

import pytest

from clusterd import times
from clusterd.noded import config


@pytest.mark.parametrize("text", [5400, 5400.0, "5400", " 5400s", "90m", "90 min", "1.5H", "5.4e3"])
def test_a_duration(text):
    assert times.seconds_in(text) == 5400


@pytest.mark.parametrize("text", ["", "soon", "1h30m", "5w", "nan", "inf", "-1d", "٣", True, None])
def test_no_duration(text):
    with pytest.raises(ValueError, match="like 45s"):
        times.seconds_in(text)


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-01",
        "2026-03-01t00:00z",
        "2026-03-01 00:00:00",
        "2026-03-01T08:00:00+08:00",
        "2026-03-01T08:00:00.000 08:00",
    ],
)
def test_a_time(text):
    assert times.moment(times.timestamp_in(text)).isoformat() == "2026-03-01T00:00:00+00:00"


def test_how_long_ago():
    before = time.time()
    assert before <= times.timestamp_in("2d") + 2 * 86400 <= time.time()


@pytest.mark.parametrize("text", ["3600", "yesterday", "2026-13-01", "-1d"])
def test_no_time(text):
    with pytest.raises(ValueError, match=r"must be"):
        times.timestamp_in(text)


def test_the_agents_file_takes_the_same_durations(tmp_path):
    file = tmp_path / "agent.yaml"
    file.write_text(
        "event_hold: 2m\nperiods: {mounts: 1h}\ntimeouts: {mounts: 5}\n"
        "checks: [{name: a, command: b, period: 1.5m, timeout: 9s}]\n"
        "durations: [{codes: ['79'], after: 1m, recover_after: 2m}]\n"
        "frequencies: [{codes: ['79'], times: 2, window: 1d,"
        " release_after: 1h, level: FreeRestartNPU}]"
    )
    read = config.load(file)
    (check,), (lasting,), (repeated,) = read.checks, read.durations, read.frequencies
    assert (read.event_hold, read.periods, read.timeouts) == (120, {"mounts": 3600}, {"mounts": 5})
    assert (check.period, check.timeout, lasting.after, lasting.recover_after) == (90, 9, 60, 120)
    assert (repeated.window, repeated.release_after) == (86400, 3600)
    file.write_text("event_hold: soon")
    with pytest.raises(config.ConfigError, match="event_hold"):
        config.load(file)

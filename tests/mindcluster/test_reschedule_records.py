import json

from clusterd.mindcluster.reschedule_records import retries_entry, write_retries


def test_retries_are_one_object_and_nothing_when_there_are_none():
    text, left_out = write_retries([retries_entry("a/b", "1", 2), retries_entry('a/"', "3", 0)])
    assert json.loads(text) == {"a/b": {"UUID": "1", "Times": 2}, 'a/"': {"UUID": "3", "Times": 0}}
    assert left_out == 0
    assert write_retries([]) == ("", 0)


def test_the_newest_jobs_are_left_out_of_a_config_map_that_is_full():
    entries = [retries_entry(f"train/{n:060}", f"{n:036}", 3) for n in range(10_000)]
    text, left_out = write_retries(entries)
    assert 800_000 < len(text) < 900_000
    assert list(json.loads(text)) == [f"train/{n:060}" for n in range(10_000 - left_out)]

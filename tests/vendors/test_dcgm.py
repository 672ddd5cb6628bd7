"""The verdict on `dcgmi diag -j`, from documents written after its source."""

import json

import pytest

from clusterd.vendors.nvidia.check import failure

COMMAND = ["/usr/bin/dcgmi", "diag", "-r", "2", "-j"]
CUT_SHORT = "the diagnostic's output is cut short"


def document(version, **tests):
    """Each test is given as its status on each GPU."""

    def result(gpu, status):
        named = {"gpu_id": str(gpu)} if version == 3 else {"entity_group": "GPU", "entity_id": gpu}
        warnings = {"warnings": [{"error_id": 4, "warning": "a {bad} page"}]}
        return named | {"status": status} | (warnings if status in ("Fail", "Warn") else {})

    listed = [
        {"name": name, "results": [result(*each) for each in enumerate(statuses.split(","))]}
        for name, statuses in tests.items()
    ]
    root = "DCGM GPU Diagnostic" if version == 3 else "DCGM Diagnostic"
    return {root: {"test_categories": [None, {"tests": [None, *listed]}]}, "version": "x"}


@pytest.mark.parametrize("indent", [None, "\t"])
@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize(
    ("tests", "verdict"),
    [
        ({"software": "Pass,Pass", "pcie": "Skip,Warn"}, ""),
        ({"software": "Skip,Skip", "pcie": "Not Run,Skip"}, "the diagnostic skipped every test"),
        ({}, "the diagnostic skipped every test"),
        (
            {"memory": "Pass,Fail,Fail", "software": "Pass", "pcie": "Fail"},
            "the diagnostic's test memory failed on GPU 1, GPU 2; "
            "pcie failed on GPU 0: a {bad} page",
        ),
    ],
)
def test_verdicts(version, indent, tests, verdict):
    text = json.dumps(document(version, **tests), indent=indent)
    assert failure(COMMAND, text) == verdict
    assert failure(["wrapper"], f"WARNING: {{x}}\n{text}\ndone\n") == verdict


def test_no_part_of_a_passing_run_passes():
    passed = document(4, memory="Pass")
    for whole in (passed, {"Overall Result": "Pass", "iterations": [passed, passed]}):
        text = json.dumps(whole, indent="\t")
        assert failure(COMMAND, text) == ""
        assert {failure(COMMAND, text[:end]) for end in range(len(text))} == {CUT_SHORT}


def test_a_later_run_counts():
    runs = document(4, memory="Pass"), document(4, memory="Fail")
    assert "memory failed" in failure(["script"], "\n".join(map(json.dumps, runs)))
    assert "memory failed" in failure(COMMAND, json.dumps({"iterations": runs}, indent=1))


def test_a_run_that_itself_failed():
    text = json.dumps({"DCGM Diagnostic": {"runtime_error": "DCGM is paused", "version": "4"}})
    assert failure(COMMAND, text) == "the diagnostic could not run: DCGM is paused"


def test_failures_that_name_no_gpu():
    def of(test):
        text = json.dumps({"DCGM Diagnostic": {"test_categories": [{"tests": [test]}]}})
        return failure(COMMAND, text)

    summed = {"name": "eud", "results": [{"status": "Pass"}], "test_summary": {"status": "Fail"}}
    assert of(summed) == "the diagnostic's test eud failed"
    old = {"name": "Denylist", "results": [{"status": "Fail", "warnings": [{"warnings": "why"}]}]}
    assert of(old) == "the diagnostic's test Denylist failed: why"


def test_a_message_in_place_of_the_document():
    assert failure(COMMAND, "Error: unable to connect\n").endswith("Error: unable to connect")
    assert failure(COMMAND[:-1], "Successfully ran diagnostic for group.\n") == ""

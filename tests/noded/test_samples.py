"""Real outputs of tools and kernels."""

import csv
import json
import random
from collections import defaultdict

import pytest
from typer.testing import CliRunner

from clusterd.cli.app import app
from tests.support.agents import append, listening, noded
from tests.support.probe_texts import seen_in

pytestmark = pytest.mark.shared


@pytest.fixture
def samples(shared):
    """Each file with its expected (subject, code or `-`, level)."""
    expected = defaultdict(set)
    with (shared / "data/probes/expected.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t"):
            first, *others = row["subject"].split(", ")
            subjects = [first, *(f"{first.split()[0]} {other}" for other in others)]
            expected[shared / "data/probes" / row["file"]] |= {
                (subject, row["code"], row["level"]) for subject in subjects if subject != "-"
            }
    assert len(expected) > 30
    return expected


def test_every_expected_row_holds_and_nothing_else_is_raised(samples):
    for path, expected in samples.items():
        result = CliRunner().invoke(app, ["probe", str(path), "--json"])
        printed = json.loads(result.stdout)
        faults = {
            (f["subject"], "-" if "-" in f["code"] else f["code"], f["level"])
            for f in printed["faults"]
        }
        assert faults == expected, path.name
        assert {status["state"] for status in printed["probes"]} == {"ok"}, path.name
        assert result.exit_code == bool(expected), path.name


@pytest.mark.parametrize(
    ("name", "chips"),
    [
        ("info-910a-22.0.3", 8),
        ("info-910-24.1.rc2-warning", 8),
        ("info-310-20.2.0", 4),
        ("map-310-21.0.4", 4),
        ("info-910b2c-23.0.2", 2),
        ("info-a3-25.2.0", 4),
        ("info-310p3-25.5.2", 1),
    ],
)
def test_chips(shared, name, chips):
    path = shared / f"data/probes/npu-smi-{name}.txt"
    printed = json.loads(CliRunner().invoke(app, ["probe", str(path), "--json"]).stdout)
    assert [device["id"] for device in printed["devices"]] == [str(n) for n in range(chips)]


@pytest.mark.parametrize(
    "prefix", [b"", b"Jan  5 20:25:34 gpu-1 kernel: ", b"2025-01-05T20:25:34.123+01:00 ", b"\xff "]
)
def test_prefixes_and_line_ends_change_nothing(samples, prefix):
    for path in samples:
        content = path.read_bytes()
        changed = b"".join(prefix + line + b"\r\n" for line in content.splitlines())
        assert seen_in(changed) == seen_in(content), path.name


def test_a_cut_invents_no_fault(samples):
    cuts = random.Random(1)
    for path in samples:
        content = path.read_bytes()
        whole = {subject for subject, _, _ in seen_in(content)[0]}
        for end in cuts.sample(range(len(content)), 30):
            faults, _ = seen_in(content[:end])
            assert {s for s, _, level in faults if level != "NotHandleFault"} <= whole, path.name


async def test_the_running_agent_reports_the_xid_logs(samples, tmp_path):
    log = tmp_path / "kern.log"
    log.touch()
    expected = set()
    async with listening() as server:
        flags = ["--virtual-devices", 0, "--kernel-log", log, "--state-dir", tmp_path]
        with noded("--server", server.address, *flags):
            await server.report()
            for path, rows in samples.items():
                if any(subject.startswith("GPU") for subject, _, _ in rows):
                    append(log, *path.read_text().splitlines())
                    expected |= rows
            await server.report(
                lambda report: (
                    {(f"GPU {f.unit}", f.code, f.level) for f in report.faults} == expected
                )
            )

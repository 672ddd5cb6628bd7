"""The stored types are as the newest revision pins them, and still all that they ever were."""

import copy
import json
import subprocess
import sys

import pytest

from clusterd.core.model import effects
from clusterd.core.model.faults import Fault, Level, Part
from clusterd.drivers.mindcluster import messages
from clusterd.probing.readings import RawFault
from tests.support import formats
from tests.support.formats import schema


def test_the_newest_revision_pins_the_present_schema():
    pinned = json.loads((formats.SAMPLES / formats.NEWEST / "schema.json").read_text())
    assert schema.present() == pinned, f"run `{formats.COMMAND}`"


@pytest.mark.parametrize("pinned", formats.samples("schema.json"), ids=formats.revision_of)
def test_nothing_that_could_be_stored_has_lost_its_meaning(pinned):
    assert schema.lost(json.loads(pinned.read_text()), schema.present()) == []


def test_released_samples_never_change():
    released = formats.released()
    revisions = set(map(formats.revision_of, formats.samples("schema.json")))
    assert revisions - {formats.NEWEST} <= released.keys()
    assert released == {name: formats.checksums(formats.SAMPLES / name) for name in released}


@pytest.mark.parametrize(
    ("old", "new", "loss"),
    [
        ('"strikes"', '"blows"', "node_memories.memory.strikes may be of type object"),
        (
            '"lasting": {"type": "boolean", "default": true}',
            '"lasting": {"type": "boolean", "default": false}',
            "nodes.view.lifecycle.lasting defaults to true",
        ),
        ('["Upkeep"]', '["Service"]', 'mindcluster.flow<Upkeep>.type may be "Upkeep"'),
        ('"Running", ', "", 'pods.pod.phase may be "Running"'),
        ('"since": {"type": "number"}', '"since": {"type": "integer"}', "since may be of type"),
        ('"Running", ', '"Running", "Draining", ', None),
        ('"strikes"', '"more": {"type": "string", "default": ""}, "strikes"', None),
        ('"Quarantine"', '"Seclusion"', None),
    ],
)
def test_which_changes_are_losses(old, new, loss):
    before = json.loads((formats.SAMPLES / "0001/schema.json").read_text())
    after = json.loads(json.dumps(before).replace(old, new))
    assert after != before
    found = schema.lost(before, after)
    assert any(loss in line for line in found) if loss else found == []


@pytest.mark.parametrize("why", ["is released", "pods.pod.colour may be of type string"])
def test_the_command_rewrites_nothing_that_may_be_released(tmp_path, why):
    pinned, earlier = tmp_path / formats.NEWEST / "schema.json", copy.deepcopy(schema.present())
    pinned.parent.mkdir()
    sealed = why == "is released"
    if not sealed:
        earlier["Pod"]["properties"]["colour"] = {"type": "string"}
    pinned.write_text(json.dumps(earlier))
    before = formats.checksums(pinned.parent)
    (tmp_path / formats.RELEASED.name).write_text(before[0] if sealed else "")
    command = [sys.executable, "-m", formats.__name__, "--into", tmp_path]
    done = subprocess.run(command, cwd=formats.SAMPLES.parents[2], capture_output=True, text=True)
    assert (done.returncode, why in done.stderr) == (1, True)
    assert formats.checksums(pinned.parent) == before


def test_the_keys_inside_records_stay():
    assert Fault("c", Level.SEPARATE, Part.HOST, "u", "Disk").key == "host|Disk|u|c"
    assert RawFault("c", Part.HOST, "u", "Disk", place="p").key == "host|Disk|u|c|p"


def test_a_write_s_key_follows_its_tag_and_not_its_class():
    class Renamed(effects.JobRef, frozen=True, kw_only=True, tag="Stored"):
        job: effects.JobRef
        pod: effects.PodRef
        node: str

    job, pod = effects.JobRef("j", "", ""), effects.PodRef("p", "", "")
    write = Renamed("", "", "", job=job, pod=pod, node="n")
    keys = [
        kind.key.fget(write) for kind in (effects.Write, effects.PodWrite, messages.MarkNodeFaulty)
    ]
    assert keys == ["Stored/j", "Stored/p", "Stored/n"]

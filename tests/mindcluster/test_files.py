"""What people write: the isolation policy and record, the relation files, a platform's answers."""

import pytest

from clusterd.core.model.config import Relation, RepeatPolicy
from clusterd.core.model.faults import FaultType
from clusterd.core.model.nodes import DeviceIsolation
from clusterd.core.model.policy import Strategy
from clusterd.mindcluster import annotations, isolations, relations
from clusterd.mindcluster.gojson import FormatError

POLICY = """\
enabled: true
separate:
  fault_window_hours: 24
  fault_threshold: 3
release:
  fault_free_hours: 48
"""


@pytest.mark.parametrize(
    "text",
    [
        POLICY,
        "\ufeff" + POLICY,
        POLICY.replace("\n", "\r\n"),
        POLICY.upper(),
        POLICY.replace("3", '"3"'),
    ],
)
def test_the_policy_in_its_ordinary_variants(text):
    assert isolations.read_policy(text) == RepeatPolicy(3, 86400, 172800)


def test_the_policy_can_be_off_or_never_release():
    assert isolations.read_policy("enabled: false") is None
    assert isolations.read_policy(POLICY.replace("48", "-1")).release_after is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (POLICY.replace("enabled", "enabeld"), "`enabled` is missing"),
        ("", "`enabled` is missing"),
        (POLICY.replace("24", "721"), "fault_window_hours is 721"),
        (POLICY.replace("3", "0"), "fault_threshold is 0"),
        (POLICY.replace("48", "-2"), "fault_free_hours is -2"),
        (POLICY.replace("48", "two days"), "fault_free_hours"),
        ("enabled: [", "line 1"),
    ],
)
def test_a_bad_policy_names_its_cause(text, cause):
    with pytest.raises(FormatError, match=cause):
        isolations.read_policy(text)


def test_the_record_keeps_its_isolations_and_total_decides():
    held = (
        DeviceIsolation("2", "A", 1767225600.5),
        DeviceIsolation("2", "B", 7),
        DeviceIsolation("3", "A", 8),
    )
    text = isolations.write_record("npu", held)
    assert isolations.read_record(text, now=9) == held
    edited = text.replace('["npu-2","npu-3"]', '["npu-3","npu-4"]')
    assert isolations.read_record(edited, now=9) == (held[2], DeviceIsolation("4", "", 9))


def test_relation_files():
    row = '[{"triggerFault":"8c1f8609","RelationFaults":["[0x08,na,L2,na]"],"FaultStrategy":"%s"}]'
    assert relations.read_relations(row % "subhealth") == (
        Relation("8C1F8609", ("[0x08,na,L2,na]",), separates=False),
    )
    with pytest.raises(FormatError, match="row 1: FaultStrategy is 'Evict'"):
        relations.read_relations(row % "Evict")
    assert relations.read_windows('[{"FaultCode":"A","TimeOutInterval":"30"}]') == {"A": 30}
    with pytest.raises(FormatError, match="row 1 needs"):
        relations.read_windows('[{"FaultCode":"A","TimeOutInterval":-1}]')


def test_a_platforms_answers():
    faults = annotations.read_rank_faults("9:0, 8:1,")
    assert faults == ((8, FaultType.OTHER), (9, FaultType.MEMORY))
    assert annotations.write_rank_faults(faults) == "8:1,9:0"
    with pytest.raises(FormatError, match="'8:3'"):
        annotations.read_rank_faults("8:3")
    notes = {"ProcessRecoverStrategy": " recover,", "RankTableReady": "no"}
    steering = annotations.read_steering(notes, faults)
    assert (steering.strategy, steering.rank_table_ready) == (Strategy.RECOVER, False)
    assert annotations.read_steering({}, None).rank_table_ready is None

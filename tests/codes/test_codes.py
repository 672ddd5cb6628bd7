import csv

import pytest

from clusterd import codes
from clusterd.core.model.faults import Fault, Level, Part
from scripts.generate_levels import XIDS


@pytest.mark.parametrize(
    ("fault", "meaning", "remedy"),
    [
        (Fault("79", Level.SEPARATE), "off the bus", "out of service"),
        (Fault("80c98008", Level.RESTART_REQUEST), "ECC error in an AI Core", "Repeat"),
        (Fault("80E01801", Level.MANUALLY_SEPARATE), "HBM", "release"),
        (Fault("81078603", Level.PRE_SEPARATE, Part.NETWORK), "link loss", "once its job"),
        (Fault("[0x08520003, na, L2, na]", Level.NOT_HANDLE, Part.SWITCH), "second-", "Nothing"),
        (Fault("01000017", Level.PRE_SEPARATE_NODE, Part.HOST), "host memory", "Repair the node"),
        (Fault("220001001", Level.SEPARATE), "ping", "repair"),
        (Fault("mount-full", Level.SEPARATE_NODE, Part.HOST), "no space", "Free"),
        (Fault("20034", Level.SEPARATE_NODE, Part.HOST, component="NVSwitch"), "SXid", "node"),
    ],
)
def test_explains(fault, meaning, remedy):
    explanation = codes.explain(fault)
    assert meaning in explanation.meaning
    assert remedy in explanation.remedy


@pytest.mark.parametrize("part", Part)
@pytest.mark.parametrize("level", Level)
def test_an_unknown_code_still_has_a_remedy(part, level):
    explanation = codes.explain(Fault("FFFFFFFF", level, part))
    assert explanation.meaning == ""
    assert explanation.remedy


def test_a_code_belongs_to_one_family():
    """Sites override levels by code alone."""
    listed = [code.lower() for family in codes.Family for code in codes.table(family)]
    assert len(listed) == len(set(listed))


@pytest.mark.shared
def test_tables_match_their_source(shared):
    with (shared / "data/fault-codes.tsv").open() as source:
        rows = list(csv.DictReader(source, delimiter="\t"))
    rows = [row for row in rows if row["source"] != "xid" or int(row["code"]) not in XIDS]
    rows += [
        {"source": "xid", "code": str(number), "default_level": level, "meaning": "some"}
        for number, level in XIDS.items()
    ]
    for row in rows:
        known = codes.lookup(row["source"], row["code"])
        assert known.level in (row["default_level"], row["default_level"] + "Fault"), row
        assert known.meaning or not row["meaning"], row
    vendors = set(codes.Family) - {codes.Family.AGENT}
    assert sum(len(codes.table(family)) for family in vendors) == len(rows)

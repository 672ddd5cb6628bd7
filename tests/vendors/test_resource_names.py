"""Vendors' resource names are spelled out in one place, so that no second list can disagree."""

import re
from pathlib import Path

import clusterd
from clusterd import vendors

PACKAGE = Path(clusterd.__file__).parent
MINDCLUSTER = ("mindcluster", "platforms/kubernetes/mindcluster")


def misplaced(path, text):
    """Returns the resource names in a source file that may not have them, patterns included."""
    if "_pb2" in path.name or any(map(path.is_relative_to, MINDCLUSTER)):
        return []
    names = re.findall(r"(?:[\w-]+\.)+\w+/[\w.-]*\w", text.replace("\\.", "."))
    owners = ((name, vendors.owner_of(name)) for name in names)
    return [name for name, v in owners if v and not path.is_relative_to(f"vendors/{v.name}")]


def test_resource_names_stay_in_their_vendor_s_folder():
    sources = {path.relative_to(PACKAGE): path.read_text() for path in PACKAGE.rglob("*.py")}
    found = {str(path): names for path, text in sources.items() if (names := misplaced(path, text))}
    assert found == {}


def test_a_misplaced_name_is_found():
    for vendor in vendors.ALL:
        for text in (f'limits["{vendor.resource}"]', re.escape(vendor.resource)):
            assert misplaced(Path("vendors/other/probe.py"), text) == [vendor.resource]
            assert misplaced(Path(f"vendors/{vendor.name}/probe.py"), text) == []

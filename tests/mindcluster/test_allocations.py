import pytest

from clusterd.mindcluster.allocations import ALLOCATIONS, allocation_key, read_allocation
from clusterd.mindcluster.gojson import FormatError


@pytest.mark.parametrize(
    ("text", "super_pod"),
    [("{}", None), ('{"super_pod_id":-2}', None), ('{"Super_Pod_ID":0}', 0)],
)
def test_only_a_stated_number_from_0_is_a_super_pod(text, super_pod):
    assert read_allocation(text).super_pod == super_pod


def test_a_chip_needs_its_id():
    with pytest.raises(FormatError, match="device_id"):
        read_allocation('{"devices":[{"device_ip":"192.0.2.1"}]}')


def test_an_empty_annotation_does_not_hide_the_other():
    assert allocation_key({ALLOCATIONS[0]: "", ALLOCATIONS[1]: "{}"}) == ALLOCATIONS[1]

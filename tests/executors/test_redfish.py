import pytest

from clusterd.executors.base import StepError
from tests.support.executors import attempt, redfish
from tests.support.redfish import SYSTEMS, MockBmc

UUID, SWAPPED = "4c4c4544-0042-3510-8054-b7c04f4e3432", "44454C4C-4200-1035-8054-B7C04F4E3432"
OTHER, BLANK = "11111111-2222-3333-4444-555555555555", "00000000-0000-0000-0000-000000000000"


@pytest.fixture
def bmc(tmp_path):
    with MockBmc(tmp_path / "bmc") as mock:
        yield mock


@pytest.fixture
def elsewhere(tmp_path):
    with MockBmc(tmp_path / "elsewhere") as mock:
        yield mock
    assert mock.requests == []


async def cycle(bmc, stands=lambda: True, **options):
    """Returns the error."""
    try:
        await redfish(bmc, **options).carry_out(attempt("n1", stands, serial="SN-1", uuid=UUID))
    except StepError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("habits", "resets", "error"),
    [
        ({}, ["ForceRestart"], ""),
        ({"allowed": ["ForceRestart", "PowerCycle"]}, ["PowerCycle"], ""),
        ({"allowed": ["PowerCycle"], "listed": "ActionInfo"}, ["PowerCycle"], ""),
        ({"listed": "nowhere", "answer": 202}, ["ForceRestart"], ""),
        ({"allowed": ["On", "ForceOff"]}, ["ForceOff", "On"], ""),
        ({"power": "Off"}, ["On"], ""),
        ({"stays_off": True}, ["ForceRestart", "On"], ""),
        ({"answer": None}, ["ForceRestart"], ""),
        ({"answer": 503}, ["ForceRestart"], "answers 503 The chassis is in lockdown"),
        ({"is_dead": True}, ["ForceRestart", "On"], "the power is Off"),
        ({"allowed": ["On", "Nmi"]}, [], "allows only On, Nmi"),
        ({"fields": {"Actions": []}}, [], "offers no reset"),
        ({"target": None}, [], "not its own"),
    ],
)
async def test_the_machine_starts_once_whatever_its_bmcs_habits(bmc, habits, resets, error):
    system = bmc.add("1")
    vars(system).update(habits)
    said = await cycle(bmc)
    assert error in said and bool(error) == bool(said)
    assert (system.resets, system.boots) == (resets, 0 if error else 1)


async def test_what_it_has_turned_off_is_turned_on_though_the_order_is_withdrawn(bmc):
    system = bmc.add("1")
    system.allowed = ["On", "ForceOff"]
    assert await cycle(bmc, lambda: not system.resets) == ""
    assert system.resets == ["ForceOff", "On"]


@pytest.mark.parametrize(
    ("systems", "chosen"),
    [
        ([{"UUID": OTHER}, {"UUID": SWAPPED}], 1),
        ([{"SerialNumber": "SN-1"}, {"SerialNumber": "SN-1", "UUID": UUID}], 1),
        ([{"SerialNumber": "BOARD", "SKU": " sn-1 ", "UUID": OTHER}], 0),
        ([{"SerialNumber": "To Be Filled By O.E.M.", "UUID": BLANK}], 0),
        ([{"SerialNumber": "SN-2"}], None),
        ([{"UUID": OTHER}], None),
        ([{"SerialNumber": "SN-1"}, {"SerialNumber": "SN-1"}], None),
        ([{}, {}], None),
        ([], None),
    ],
)
async def test_only_the_right_machine_is_reset(bmc, systems, chosen):
    added = [bmc.add(str(number), **fields) for number, fields in enumerate(systems)]
    assert bool(await cycle(bmc)) == (chosen is None)
    assert [bool(one.resets) for one in added] == [n == chosen for n in range(len(added))]


async def test_a_machine_that_is_also_another_node_is_left_alone(bmc):
    system = bmc.add("1", UUID=SWAPPED)
    assert "is also node other" in await cycle(bmc, others=[UUID])
    assert system.resets == []


async def test_an_annotation_counts_only_within_the_sites_networks(bmc, elsewhere):
    system, there = bmc.add("1", UUID=UUID), f"127.0.0.1:{elsewhere.port}"
    lax = {"redfish_verify": False, "redfish_ca_file": None}
    for annotation, networks in [
        (there, "127.0.0.2/32"),
        (elsewhere.url, "127.0.0.0/8"),
        (f"http://{there}", "127.0.0.0/8"),
        (f"https://127.0.0.2@{there}", "127.0.0.2/32"),
        ("[", "127.0.0.0/8"),
    ]:
        error = await cycle(bmc, annotation=annotation, redfish_networks=networks, **lax)
        assert "no IP address in redfish_networks" in error
    assert await cycle(bmc, annotation=there, **lax) == ""
    allowed = lax | {"redfish_url": None, "redfish_networks": "127.0.0.1"}
    assert "no annotation" in await cycle(bmc, **allowed)
    assert await cycle(bmc, annotation=f"127.0.0.1:{bmc.port}", **allowed) == ""
    system.fields = {}
    assert "no serial or UUID" in await cycle(bmc, annotation=f"127.0.0.1:{bmc.port}", **allowed)
    assert system.boots == 2


async def test_credentials_follow_no_link_to_another_address(bmc, elsewhere):
    lax = {"redfish_verify": False, "redfish_ca_file": None}
    bmc.add("1").target = f"//localhost:{elsewhere.port}/reset"
    assert "not its own" in await cycle(bmc, **lax)
    bmc.moved[SYSTEMS] = elsewhere.url + SYSTEMS
    assert "not its own" in await cycle(bmc, **lax)


async def test_an_unknown_certificate_gets_no_password_and_a_wrong_one_is_tried_once(bmc):
    assert "certificate verify failed" in await cycle(bmc, redfish_ca_file=None)
    assert bmc.requests == []
    bmc.credentials.write_text("admin:wrong")
    assert await cycle(bmc) == "the BMC at localhost answers 401"
    assert len(bmc.requests) == 1
    bmc.credentials.write_text("only-a-password")
    assert (await cycle(bmc)).endswith("must hold one line, USER:PASSWORD")

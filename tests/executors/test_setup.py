"""Which executors the settings choose, and what a server refuses to start with."""

import pytest

from clusterd import settings
from tests.support.process import ServerProcess

BMC = {"redfish_url": "https://127.0.0.1:1/{node}", "redfish_credentials_file": "bmc"}


@pytest.mark.parametrize(
    ("flags", "executors"),
    [
        ({}, {}),
        ({"reboot_command": "a"} | BMC, {"reboot": "command", "power-cycle": "redfish"}),
        (
            {"reboot_by_janitor": True, "power_command": "a"},
            {"reboot": "RebootNode", "power-cycle": "command"},
        ),
    ],
)
def test_the_core_is_told_of_the_executors(flags, executors):
    assert settings.load(flags, environ={}).core_config().repairs.executors == executors


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"reboot_command": "a", "reboot_by_janitor": True}, "choose reboot_command or"),
        ({"power_command": "a"} | BMC, "choose power_command or"),
        ({"power_command": "a 'b"}, "No closing quotation"),
        ({"redfish_networks": "127.0.0.0/8"}, "redfish_credentials_file goes with"),
        (BMC | {"redfish_url": "http://{node}"}, "https URL"),
        (BMC | {"redfish_url": "https://a:b@{node}"}, "no user or password"),
        (BMC | {"redfish_url": "https://127.0.0.1"}, "must have {node}"),
        (BMC | {"redfish_ca_file": "a", "redfish_verify": False}, "no use without"),
    ],
)
def test_bad_settings(flags, complaint):
    with pytest.raises(settings.SettingsError) as refused:
        settings.load(flags, environ={})
    assert complaint in str(refused.value)


def test_repair_is_never_without_tokens_beyond_loopback():
    flags = {"repair": "on", "address": "192.0.2.1", "cleartext": "open"}
    assert settings.load(flags, environ={}).secrets_file


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"repair": "on", "reschedule": "on"}, "needs a platform"),
        ({"repair": "on", "platform": "kubernetes"}, "needs --reschedule"),
        ({"power_command": "./absent"}, "./absent is missing"),
        ({"reboot_by_janitor": True}, "needs --platform kubernetes"),
        (BMC | {"platform": "kubernetes"}, "cannot read bmc"),
    ],
)
def test_a_server_that_could_not_repair_does_not_start(tmp_path, given, complaint):
    nowhere = {"HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "absent")}
    with ServerProcess(tmp_path, ["serve"], given, **nowhere) as server:
        assert server.process.wait(120)
    assert complaint in server.log and "Traceback" not in server.log

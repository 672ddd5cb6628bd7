"""What every vendor must satisfy, and that a new one needs no edit outside its folder."""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

import clusterd
from clusterd import codes, vendors
from clusterd.core.model.faults import Level
from clusterd.core.model.repairs import LADDER
from clusterd.diagnosis.rules import load_rules
from clusterd.noded import config, probes
from clusterd.probing.config import Config
from clusterd.probing.machine import Machine
from clusterd.probing.readings import AbsentError
from clusterd.settings.node_conditions import read_conditions
from tests.support.process import clean_environment

PACKAGE = Path(clusterd.__file__).parent


def toml(path):
    return tomllib.loads(path.read_text()) if path.exists() else {}


def defined_in(folder):
    """Returns the names of the probes, codes and diagnosis rules in a folder."""
    names = [path.stem for path in folder.glob("probes/[!_]*.py")]
    names += toml(folder / "agent.toml")
    for family in toml(folder / "levels.toml").values():
        names += " ".join(family.values()).split()
    for file in ("diagnosis.toml", "rules.toml", "causes.toml"):
        names += [name for key in ("rule", "cause") for name in toml(folder / file).get(key, ())]
    return names


def check_first_steps(folder):
    conditions = {name for name, _, _ in read_conditions("")}
    components = toml(folder / "meanings.toml").get("components", {})
    for step, listed in toml(folder / "repairs.toml").items():
        assert step in LADDER
        for entry in listed.split():
            assert codes.first_steps()[entry] == step
            name, _, level = entry.partition("/")
            known = [code for family in codes.Family if (code := codes.lookup(family, name))]
            assert known or name.lower() in conditions or (name in components and level), entry
            levels = [Level(level)] if level else [code.level for code in known]
            assert all(one.withholds and not one.is_transient for one in levels), entry


def test_the_hosts_own_first_steps():
    check_first_steps(PACKAGE / "codes")


def test_ascend_chips_are_left_to_their_device_plugin():
    assert not (PACKAGE / "vendors/ascend/reset.py").exists()


@pytest.mark.parametrize("vendor", vendors.ALL, ids=lambda vendor: vendor.name)
class TestVendor:
    @pytest.fixture
    def folder(self, vendor):
        return PACKAGE / "vendors" / vendor.name

    def test_it_is_named_after_its_folder_and_alone_owns_its_resource(self, vendor, folder):
        assert (folder / "__init__.py").exists()
        assert [other for other in vendors.ALL if other.owns(vendor.resource)] == [vendor]
        assert not vendor.owns(vendor.resource.partition("/")[0] + "/network-adapter")
        assert re.compile(vendor.plugin_id).groups == 1

    def test_it_replaces_nothing_that_is_defined_elsewhere(self, folder):
        others = {path.parent for path in PACKAGE.glob("vendors/*/__init__.py")} - {folder}
        others |= {PACKAGE / name for name in ("noded", "codes", "diagnosis")}
        assert {name for other in others for name in defined_in(other)}.isdisjoint(
            defined_in(folder)
        )

    def test_its_tables_are_loaded(self, folder):
        for code in toml(folder / "agent.toml"):
            assert codes.lookup(codes.Family.AGENT, code).meaning
        for family, levels in toml(folder / "levels.toml").items():
            for level, listed in levels.items():
                assert {codes.lookup(family, code).level for code in listed.split()} == {level}
        if (escalation := folder / "escalation.yaml").exists():
            assert config.load(escalation) in config.built_in()
        rules = {rule.name for rule in load_rules().precedence}
        assert toml(folder / "diagnosis.toml").get("rule", {}).keys() <= rules

    def test_its_first_steps_are_loaded_and_name_faults_that_take_a_node_out(self, folder):
        check_first_steps(folder)

    def test_its_reset_and_check_take_what_the_agent_gives(self, folder):
        for module in (*vendors.modules("reset"), *vendors.modules("check")):
            if module.__file__ == str(folder / "reset.py"):
                assert inspect.iscoroutinefunction(module.reset)
                assert len(inspect.signature(module.reset).parameters) == 3
                assert hasattr(module, "restore") == ("to_restore(" in inspect.getsource(module))
            elif module.__file__ == str(folder / "check.py"):
                assert [module.failure(["true"], text) for text in ("", "{", "{}")] == [""] * 3

    def test_its_probes_claim_no_foreign_text(self, folder):
        for path in folder.glob("probes/[!_]*.py"):
            module = probes.modules()[path.stem.replace("_", "-")]
            assert module.__file__ == str(path)
            if hasattr(module, "read_saved"):
                assert [module.read_saved(text) for text in ("", "step 10\n")] == [None, None]

    def test_its_probes_are_absent_or_well_named(self, folder, tmp_path, monkeypatch):
        monkeypatch.setenv("PATH", str(tmp_path))
        for path in folder.glob("probes/[!_]*.py"):
            kind = path.stem.replace("_", "-")
            with suppress(AbsentError):  # a driver's library may load even without its files
                for probe in probes.find(kind, Machine(Config(), tmp_path)):
                    assert probe.name.partition(":")[0] == kind

    def test_its_kernel_rules_can_be_reached(self, vendor):
        for module in vendors.modules("kernel_log"):
            if module.__name__.split(".")[2] == vendor.name:
                assert all(word.islower() for word, _, _ in module.MESSAGES.rules)


def python(*arguments, folder=PACKAGE.parent, stdin=""):
    variables = clean_environment(PYTHONPATH=os.fspath(folder))
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=folder, env=variables, input=stdin, capture_output=True, text=True, check=False
    )
    assert not done.stderr
    return done.stdout


def test_the_table_loads_nothing_but_itself():
    loaded = python("-c", "import sys, clusterd.vendors; print(*sys.modules)").split()
    expected = {"clusterd", "clusterd.vendors", "clusterd.vendors.vendor"}
    expected |= {f"clusterd.vendors.{vendor.name}" for vendor in vendors.ALL}
    assert {name for name in loaded if name.startswith(("clusterd", "msgspec"))} == expected


NEW_VENDOR = {
    "__init__.py": """
from clusterd.vendors.vendor import Vendor
VENDOR = Vendor("acme", "acme.example/xpu", device_noun="XPU", tool_folders=("/opt/acme",))
""",
    "probes/__init__.py": "",
    "probes/acme_smi.py": """
from clusterd.core.model.faults import Device, Part
from clusterd.probing.probe import Probe
from clusterd.probing.readings import ProbedDevice, RawFault, Reading

class Smi(Probe):
    def read(self, state):
        code = self.machine.run(["acme-smi"], self.timeout)[1].strip()
        device = ProbedDevice(Device("0", resource="acme.example/xpu"), "0")
        return Reading([RawFault(code, Part.DEVICE, "0")], devices=[device])

def find(machine):
    return [Smi(machine)]
""",
    "kernel_log.py": """
from clusterd.probing.kernel import Messages
from clusterd.probing.readings import host_fault
MESSAGES = Messages(
    (("melted", "acme: melted", lambda _, line: [host_fault("XPU", "xpu-hot", line)]),),
    prefix="acme:",
    fault_prefix="acme:",
)
""",
    "agent.toml": 'xpu-hot = ["SubHealthFault", "it is hot"]',
    "escalation.yaml": "frequencies: [{codes: [xpu-hot], times: 1, window: 9, level: SeparateNPU}]",
    "diagnosis.toml": "[rule.acme]\ncause = 'device_hardware'\nmatch = 'acme: melted'",
}


def test_a_new_vendor_is_one_folder(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "clusterd")
    files = {f"clusterd/vendors/acme/{name}": text for name, text in NEW_VENDOR.items()}
    files["opt/acme/acme-smi"] = "#!/bin/sh\necho xpu-hot\n"
    files["site.json"] = json.dumps({"disable": list(probes.modules())})
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "opt/acme/acme-smi").chmod(0o755)

    def run(*arguments):
        command = ("-m", "clusterd", *arguments, "--json")
        return json.loads(python(*command, folder=tmp_path, stdin="acme: melted\n"))

    places = f"--host-root={tmp_path}", f"--state-dir={tmp_path}", "--config=site.json"
    (probed,), (logged,) = run("probe", *places)["faults"], run("probe", "-")["faults"]
    assert (probed["subject"], probed["level"]) == ("XPU 0", "SeparateNPU")
    assert (logged["meaning"], logged["level"]) == ("it is hot", "SeparateFault")
    assert run("diagnose", "-")["evidence"][0]["rule"] == "acme"

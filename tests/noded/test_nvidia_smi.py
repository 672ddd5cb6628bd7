"""`clusterd probe FILE` on the output of `nvidia-smi -q`."""

import re

import pytest

from clusterd.noded import one_shot
from clusterd.probing.config import Config

GPU = "GPU 0000:18:00"
TEXT = """
==============NVSMI LOG==============

Driver Version                            : 570.86.15
Attached GPUs                             : 1
GPU 00000000:18:00.0
    Product Name                          : NVIDIA H100
    MIG Mode
        Pending                           : Disabled
    GPU UUID                              : GPU-aaaa
    GPU Reset Status
        Reset Required                    : No
        Drain and Reset Recommended       : Requested functionality has been deprecated
    GPU Recovery Action                   : None
    Clocks Event Reasons
        SW Power Cap                      : Active
        HW Slowdown                       : Not Active
            HW Thermal Slowdown           : Not Active
    Clocks Event Reasons Counters
        HW Thermal Slowdown               : 120 us
    ECC Errors
        Volatile
            SRAM Uncorrectable Parity     : 0
            DRAM Correctable              : 40
            DRAM Uncorrectable            : 0
        Aggregate
            DRAM Uncorrectable            : 6
            SRAM Threshold Exceeded       : No
        Channel Repair Pending            : No
    Retired Pages
        Double Bit ECC                    : N/A
        Pending Page Blacklist            : N/A
    Remapped Rows
        Uncorrectable Error               : 3
        Pending                           : No
        Remapping Failure Occurred        : No
    Temperature
        GPU Current Temp                  : 31 C
    Processes
        Process ID                        : 7
            Name                          : echo GPU is lost
"""
OLD = """GPU 0000:18:00.0
    Ecc Errors
        Volatile
            Single Bit
                Total               : 9
            Double Bit
                Device Memory       : {0}
                Total               : {0}
        Aggregate
            Double Bit
                Total               : 5
    Retired Pages
        Double Bit ECC              : 2
        Pending                     : {1}
"""
XML = """<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log><attached_gpus>2</attached_gpus>
<gpu id="00000000:18:00.0"><product_name>NVIDIA H100</product_name><uuid>GPU-aaaa</uuid>
  <gpu_recovery_action>None</gpu_recovery_action>
  <clocks_throttle_reasons>
    <clocks_throttle_reason_hw_slowdown>Not Active</clocks_throttle_reason_hw_slowdown>
  </clocks_throttle_reasons>
  <ecc_errors>
    <volatile><dram_uncorrectable>0</dram_uncorrectable></volatile>
    <aggregate><dram_uncorrectable>6</dram_uncorrectable></aggregate>
  </ecc_errors>
  <remapped_rows>
    <remapped_row_pending>No</remapped_row_pending><remapped_row_failure>No</remapped_row_failure>
  </remapped_rows>
</gpu>
<gpu id="00000000:2A:00.0"><remapped_rows><remapped_row_pending>No</remapped_row_pending>
</remapped_rows></gpu>
</nvidia_smi_log>
"""


def read(text):
    found = one_shot.of_text(text, Config())
    errors = "; ".join(status.reason for status in found.probes if status.state == "error")
    return {(fault.subject, fault.code) for fault in found.faults}, errors


def with_value(name, value):
    changed, count = re.subn(rf"({name} +: )(?!Disabled).*", rf"\g<1>{value}", TEXT, count=1)
    assert count
    return changed


@pytest.mark.parametrize("text", [TEXT, XML, OLD.format(0, "No"), TEXT * 2, XML * 2])
def test_old_counts_are_no_fault(text):
    assert read(text) == (set(), "")


@pytest.mark.parametrize("text", [TEXT, XML])
def test_the_gpu_is_listed(text):
    device = one_shot.of_text(text, Config()).devices[0]
    assert (device.id, device.model, device.uuid) == ("0000:18:00", "NVIDIA H100", "GPU-aaaa")


@pytest.mark.parametrize(
    "pasted",
    [str, str.upper, lambda t: re.sub(r"(?m)^ +", "", t), lambda t: re.sub(r"(?m)^", "> ", t)],
)
@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("Reset Required", "Yes", "gpu-reset-required"),
        ("Recommended", "Yes", "154"),
        ("Recovery Action", "Reset", "154"),
        ("HW Thermal Slowdown", "Active", "gpu-slowdown"),
        ("Parity", "1", "gpu-ecc-uncorrected"),
        ("DRAM Uncorrectable", "2", "gpu-ecc-uncorrected"),
        ("Repair Pending", "Yes", "gpu-remap-pending"),
        ("Blacklist", "Yes", "gpu-remap-pending"),
        ("  Pending", "Yes", "gpu-remap-pending"),
        ("Occurred", "Yes", "gpu-remap-failed"),
        ("Exceeded", "Yes", "gpu-sram-worn"),
        ("Current Temp", "GPU is lost", "gpu-lost"),
        ("Current Temp", "GPU requires reset", "gpu-reset-required"),
    ],
)
def test_each_field(pasted, name, value, code):
    assert read(pasted(with_value(name, value))) == ({(GPU, code)}, "")


@pytest.mark.parametrize(
    ("action", "level"),
    [("Reset", "RestartNPU"), ("Reboot", "SeparateNPU"), ("Drain and Reset", "PreSeparateNPU")],
)
def test_a_recovery_action_sets_the_level(action, level):
    (fault,) = one_shot.of_text(with_value("Recovery Action", action), Config()).faults
    assert fault.level == level


@pytest.mark.parametrize(
    ("tag", "value", "code"),
    [
        ("gpu_recovery_action", "Reset", "154"),
        ("clocks_throttle_reason_hw_slowdown", "Active", "gpu-slowdown"),
        ("dram_uncorrectable", "1", "gpu-ecc-uncorrected"),
        ("remapped_row_pending", "Yes", "gpu-remap-pending"),
        ("remapped_row_failure", "Yes", "gpu-remap-failed"),
    ],
)
def test_each_element(tag, value, code):
    xml = re.sub(f"<{tag}>[^<]*", f"<{tag}>{value}", XML, count=1)
    assert read(f"$ nvidia-smi -q -x\n{xml}$ exit\n") == ({(GPU, code)}, "")
    assert read(xml[: xml.index("</gpu>") + 3]) == ({(GPU, code)}, "the XML ends inside <gpu>")


def test_an_old_driver():
    assert read(OLD.format(1, "Yes"))[0] == {
        (GPU, "gpu-ecc-uncorrected"),
        (GPU, "gpu-remap-pending"),
    }


@pytest.mark.parametrize(
    "text", ["Remapped Rows\n    Pending : Yes\n", "Pending : Disabled\nPending : Yes\n"]
)
def test_a_paste_without_its_gpu(text):
    assert read(text) == ({("GPU queried", "gpu-remap-pending")}, "")


@pytest.mark.parametrize(
    "end",
    [
        "GPU 0000:2A:00.0: Unknown Error",
        "GPU0000:2A:00.0: GPU is lost.  Reboot the system to recover this GPU",
        "GPU1: 0000:2A:00.0: Unknown Error",
        "gpu 00000000:2A:00.0: Unknown Error",
    ],
)
@pytest.mark.parametrize("rest", ["", TEXT, XML])
def test_a_gpu_without_a_handle(end, rest):
    text = f"{rest}Unable to determine the device handle for {end}\n"
    assert read(text) == ({("GPU 0000:2a:00", "gpu-lost")}, "")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (with_value("Recovery Action", "Dance"), "Dance"),
        (with_value("Current Temp", "Unknown Error"), "Unknown Error"),
        (TEXT[: TEXT.index("    GPU Reset")], "nothing of its health"),
        (TEXT[: TEXT.index("GPU 0000")], "lists no GPU"),
        ("Failed to initialize NVML: Driver/library version mismatch\n", "version mismatch"),
        ("NVIDIA-SMI has failed because of the driver\n", "has failed"),
        ("No devices were found\n", "No devices"),
        ("Unable to determine the device handle for GPU 0000:01:00.0: Not Found\n", "Not Found"),
    ],
)
def test_what_is_unknown_is_shown_and_no_fault(text, shown):
    faults, errors = read(text)
    assert not faults
    assert shown in errors


@pytest.mark.parametrize("before", ["", "<nvidia_smi_log>"])
def test_no_entity_is_expanded(before):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    declared = f'{before}<!DOCTYPE nvidia_smi_log [<!ENTITY e0 "Yes">{entities}]>'
    body = XML[XML.index("<nvidia_smi_log") :].replace("None", "&e12;")
    faults, errors = read(declared + body)
    assert not faults
    assert "the XML is broken" in errors


@pytest.mark.shared
def test_a_report_from_the_field(shared):
    found = one_shot.of_file(shared / "data/field/nvidia-smi-q-remap-pending.txt", Config())
    assert [device.id for device in found.devices] == ["0000:18:00"]
    assert [(fault.subject, fault.code, fault.level) for fault in found.faults] == [
        (GPU, "gpu-remap-pending", "PreSeparateNPU"),
        (GPU, "gpu-reset-required", "RestartNPU"),
        (GPU, "gpu-ecc-uncorrected", "RestartBusiness"),
    ]

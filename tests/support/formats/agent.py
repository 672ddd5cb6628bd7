"""A real agent, on a folder that holds its state and the kernel log that it follows."""

from contextlib import asynccontextmanager

from tests.support.agents import append, listening, noded


def xid(bus, number):
    return f"[12.345678] NVRM: Xid (PCI:0000:{bus}:00): {number}, pid=1, name=python, detail"


@asynccontextmanager
async def running(folder):
    boot = folder / "proc/sys/kernel/random/boot_id"
    boot.parent.mkdir(parents=True, exist_ok=True)
    boot.write_text("the-same-boot\n")
    flags = ["--node", "n1", "--virtual-devices", 2, "--host-root", folder]
    flags += ["--kernel-log", folder / "kern.log", "--state-dir", folder]
    async with listening() as server:
        with noded(*flags, "--server", server.address):
            await server.report()
            yield server


async def take_faults(folder):
    """Returns the faults that it reported."""
    log = folder / "kern.log"
    log.write_text(xid("10", 48) + "\n")  # from before its first start, so never a fault
    async with running(folder) as server:
        append(log, "EDAC MC0: 100 CE memory read error on DIMM_A1 (channel:0)", xid("11", 79))
        report = await server.report(lambda report: "79" in {f.code for f in report.faults})
    return report.faults

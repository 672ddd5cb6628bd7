"""The whole public surface, as the code has it now."""

from pathlib import Path

from scripts.surface import commands, configuration, python, server
from scripts.surface.promises import Area

ROOT = Path(__file__).parents[2]
RECORDS = ROOT / "surface"
ON_A_BREAK = "This would break users. docs/reference/compatibility.md says what to do"


def surface() -> dict[str, Area]:
    return {
        "commands": commands.command_line(),
        "command-output": commands.printed(),
        "http": server.http(),
        "metrics": server.metrics(),
        "protos": server.protos(),
        "settings": configuration.settings(),
        "files": configuration.files(),
        "chart": configuration.chart(ROOT),
        "names": configuration.names(ROOT),
        "python": python.exported(ROOT),
    }

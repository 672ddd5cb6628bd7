"""Samples of all that clusterd stores, in one folder for each Alembic revision."""

from hashlib import sha256
from pathlib import Path

from alembic.script import ScriptDirectory

from clusterd.store.database import alembic_config

SAMPLES = Path(__file__).parents[2] / "store" / "formats"
RELEASED = SAMPLES / "released.sha256"
NEWEST = ScriptDirectory.from_config(alembic_config()).get_current_head()
COMMAND = "python -m tests.support.formats"


def samples(name):
    return sorted(SAMPLES.glob(f"*/{name}"))


def revision_of(sample):
    return sample.relative_to(SAMPLES).parts[0]


def checksums(folder):
    """As `sha256sum` prints them."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return [f"{sha256(f.read_bytes()).hexdigest()}  {f.relative_to(folder.parent)}" for f in files]


def released(listing=RELEASED):
    """The checksums of each released revision."""
    found = {}
    for line in listing.read_text().splitlines():
        found.setdefault(line.split()[1].partition("/")[0], []).append(line)
    return found

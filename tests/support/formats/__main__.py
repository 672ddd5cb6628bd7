"""Writes the schema and the samples of the newest revision, unless that has been released."""

import argparse
import asyncio
import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

from clusterd.noded.state import SavedState
from clusterd.store import announcements
from clusterd.store.archives import Archives
from clusterd.store.database import open_database
from clusterd.store.retention import Retention
from clusterd.store.rotation import Rotation, Rules
from clusterd.store.sql import SqlStore
from tests.support import formats
from tests.support.formats import agent, checkpoints, full, schema, story

LONG_AFTER = 1e9


def dump(database, file):
    with closing(sqlite3.connect(database.url.database)) as connection:
        file.write_text("".join(f"{line}\n" for line in connection.iterdump()))


def write_samples(folder, scratch):
    (folder / "schema.json").write_text(schema.as_text(schema.present()) + "\n")
    (folder / "full-agent.json").write_bytes(msgspec.json.encode(full.Maker()(SavedState)))
    with open_database(f"{scratch}/story.db") as database:
        story.play(SqlStore(database))
        dump(database, folder / "story.sql")
    with open_database(f"{scratch}/full.db") as database:
        SqlStore(database).commit(full.changes())
        announcements.begin(database, LONG_AFTER)
        dump(database, folder / "full.sql")
        rules = Rules(Retention(1, 1, 1), max_finished_jobs=0, min_period=0)
        Rotation(database, Archives(scratch), rules, 0).sweep(LONG_AFTER)
    shutil.copyfile(scratch / "journal.1.jsonl.gz", folder / "journal.1.jsonl.gz")


def write_real_runs(folder, scratch):
    for name in ("agent", "checkpoints"):
        (folder / name).mkdir()
    faults = asyncio.run(agent.take_faults(scratch))
    (folder / "agent/faults.json").write_bytes(msgspec.json.encode(faults))
    for name in ("state.json", "kern.log"):
        shutil.copyfile(scratch / name, folder / "agent" / name)
    saved = checkpoints.train(folder / "checkpoints", 2)
    shutil.copytree(folder / "checkpoints", scratch / "onward")
    onward = checkpoints.train(scratch / "onward", 3)
    states = [{"first": a["last"], "last": b["last"]} for a, b in zip(saved, onward, strict=True)]
    (folder / "checkpoints/states.json").write_text(json.dumps(states) + "\n")


def refusal(folder):
    if folder.name in formats.released(folder.with_name(formats.RELEASED.name)):
        return f"format {folder.name} is released: first add a revision in migrations/versions/"
    # In case it has been released, and nobody said so.
    pinned = folder / "schema.json"
    if pinned.exists() and (lost := schema.lost(json.loads(pinned.read_text()), schema.present())):
        advice = f"If no release has written format {folder.name}, delete {folder} and try again."
        return "\n".join(["this is no longer so:", *lost[:20], advice])
    return ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", action="store_true", help="add real runs, and seal it all")
    parser.add_argument("--into", type=Path, default=formats.SAMPLES)
    given = parser.parse_args()
    folder = given.into / formats.NEWEST
    if why := refusal(folder):
        sys.exit(why)
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        write_samples(draft, Path(scratch))
        if given.release:
            write_real_runs(draft, Path(scratch))
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(draft, folder)
    if given.release:
        with folder.with_name(formats.RELEASED.name).open("a") as listing:
            listing.writelines(f"{line}\n" for line in formats.checksums(folder))
    print(f"wrote {folder}")


if __name__ == "__main__":
    main()

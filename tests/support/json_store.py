"""Keeps what the database would, as the same JSON, without the cost of SQL."""

from collections import defaultdict
from functools import cache

import msgspec

from clusterd import drivers
from clusterd.core.model.records import ClusterRecord, JobRecord, PendingWrite, Snapshot


@cache
def _decoder(kind):
    return msgspec.json.Decoder(drivers.record_type() if issubclass(kind, JobRecord) else kind)


class JsonStore:
    def __init__(self):
        self._tables = defaultdict(dict)
        self._due, self._last_entry = {}, (0, 0)

    def commit(self, changes):
        tables = msgspec.structs.asdict(changes) | {
            "cluster": {1: changes.cluster} if changes.cluster else {},
            "jobs": {key: job.record for key, job in changes.jobs.items()},
            "job_views": {key: job.record and job.view for key, job in changes.jobs.items()},
            "pending_writes": {
                key: owed and owed.write for key, owed in changes.pending_writes.items()
            },
            "spans": {},  # history, which the core never reads back
        }
        for name, rows in tables.items():
            for key, value in rows.items() if isinstance(rows, dict) else ():
                if value is None:
                    self._tables[name].pop(key, None)
                else:
                    self._tables[name][key] = type(value), msgspec.json.encode(value)
        self._due |= {key: owed.due for key, owed in changes.pending_writes.items() if owed}
        if changes.entries:
            self._last_entry = changes.entries[-1].id, changes.entries[-1].at

    def _read(self, name):
        return {
            key: _decoder(kind).decode(text) for key, (kind, text) in self._tables[name].items()
        }

    def load(self):
        incidents = self._read("incidents")
        return Snapshot(
            cluster=self._read("cluster").get(1, ClusterRecord()),
            node_records=self._read("node_records"),
            open_incidents=[one for one in incidents.values() if one.closed is None],
            last_incident=max(incidents, default=0),
            last_entry=self._last_entry[0],
            last_entry_at=self._last_entry[1],
            pending_writes=[
                PendingWrite(write, self._due[key])
                for key, write in self._read("pending_writes").items()
            ],
            **{
                name: [*self._read(name).values()]
                for name in ("jobs", "job_views", "nodes", "pods", "problems")
            },
        )

"""Short jobs through the real core into a real database, on a clock that the caller moves."""

from msgspec.structs import replace

from clusterd import drivers, settings
from clusterd.cli.wiring.retention import rotation_of
from clusterd.core.model import events
from clusterd.core.model.faults import Fault, Level, Report
from clusterd.core.model.nodes import NodeFacts
from clusterd.core.model.pods import JobSpec, Pod, PodPhase
from clusterd.core.step import Core
from clusterd.engine import backlog
from clusterd.store.database import parse_url, read_only
from clusterd.store.search import Query, Search
from clusterd.store.sql import SqlStore

START = 1_700_000_000.0
DAY = 86400


class ShortJobs:
    def __init__(self, database, url, folder, **chosen):
        self.database, self.now = database, START
        self.settings = settings.load({"database": url, "job_dir": folder, **chosen}, environ={})
        self.store = SqlStore(database)
        self.restart()

    def restart(self):
        self.core = Core(self.settings.core_config(), drivers.find(), self.store.load(), self.now)
        self.rotation = rotation_of(self.settings, self.database, self.now)
        self.post(events.NodeSeen("node", NodeFacts()), events.Synced())

    def post(self, *batch):
        output = self.core.step(batch, self.now)
        assert not output.errors, output.errors

    def commit(self):
        rows = backlog.next_commit(self.core.changes, 10**9)
        self.store.commit(rows)
        backlog.remove(self.core.changes, rows)

    def run(self, names, *, fails=False, deleted=True, seconds=10):
        """The jobs run side by side, end, and are deleted. Each one's id is `uid-<name>`."""
        specs = [JobSpec(f"uid-{name}", "default", name, "Job", 1) for name in names]
        pods = [Pod(s.name, s.id, "default", s.name, 0, "node", PodPhase.RUNNING) for s in specs]
        self.post(*map(events.JobSeen, specs), *map(events.PodSeen, pods))
        self.now += seconds
        end = PodPhase.FAILED if fails else PodPhase.SUCCEEDED
        self.post(*(events.PodSeen(replace(pod, phase=end)) for pod in pods))
        if deleted:
            self.delete(names)
        self.commit()

    def delete(self, names):
        self.post(*(events.JobGone(f"uid-{name}") for name in names), *map(events.PodGone, names))

    def fault(self, *codes):
        """The node's open faults, from now on."""
        faults = tuple(Fault(code, Level.SEPARATE, unit="0") for code in codes)
        self.post(events.FaultsReported("node", "plugin", Report(faults)))
        self.commit()

    def wait(self, seconds):
        self.now += seconds
        self.post()
        self.commit()

    def sweep(self, after=0):
        self.now += after
        return self.rotation.sweep(self.now)

    def history(self, *, stored=True, archived=True, limit=10**7, **query):
        search, url = Search(Query(**query), limit), parse_url(self.settings.database)
        if stored:
            with read_only(url) as connection:
                search.in_database(connection)
        if archived:
            search.in_archives(self.settings.archive_folder)
        assert search.problems == []
        return search.records

"""What the agent stores. Field names are part of the stored format."""

from msgspec import field

from clusterd.core.model.faults import Level, Part
from clusterd.core.model.values import State
from clusterd.probing.probe import ProbeState
from clusterd.probing.readings import ProbedDevice, RawFault


class Condition(State):
    raw: RawFault = field(name="sign")
    since: float
    absent_since: float | None = None
    lasted: bool = False  # its duration rule applies
    released: bool = False


class HeldFault(State):
    """A logged event or a repeated fault. It stays open although no reading shows it."""

    raw: RawFault = field(name="sign")
    level: Level
    since: float
    until: float | None = None
    last: float = 0  # its latest occurrence
    released: bool = False  # for a time. Its next occurrence begins it anew

    def recur(self, when: float) -> None:
        self.last = when
        if self.released:
            self.since, self.released = when, False


class SavedState(State):
    """What the agent stores, so that it survives a restart."""

    boot: str = ""
    conditions: dict[str, dict[str, Condition]] = {}  # by probe, then by the fault's key
    events: dict[str, HeldFault] = {}
    repeated: dict[str, HeldFault] = field(default={}, name="repeaters")
    occurrences: dict[str, list[float]] = field(default={}, name="tallies")
    # These count towards an isolation that outlives a reboot.
    lasting_occurrences: dict[str, list[float]] = field(default={}, name="lasting_tallies")
    devices: dict[str, dict[str, ProbedDevice]] = {}  # by probe, then by unit
    ports: dict[str, list[tuple[Part, str]]] = {}  # by probe
    probe_states: dict[str, ProbeState] = field(default={}, name="memories")
    orders: dict[str, str] = {}  # of each reset and reboot that was begun: its error, or nothing
    to_restore: list[tuple[str, str]] = []  # a vendor, and what its reset has turned off

    def on_boot(self, boot: str) -> "SavedState":
        if boot == self.boot:
            return self
        isolated = {k: v for k, v in self.repeated.items() if v.level is Level.MANUALLY_SEPARATE}
        return SavedState(boot, repeated=isolated, lasting_occurrences=self.lasting_occurrences)

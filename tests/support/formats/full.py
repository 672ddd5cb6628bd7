"""Records that make no sense, but in which every field differs from its default."""

from itertools import count

from msgspec import inspect
from msgspec.structs import replace

from clusterd import drivers
from clusterd.core.model.effects import Write
from clusterd.core.model.incidents import Entry, FaultSpan, Incident
from clusterd.core.model.nodes import NodeRecord, NodeView
from clusterd.core.model.pods import Pod
from clusterd.core.model.records import Changes, ClusterRecord, PendingWrite, Problem, StoredJob
from clusterd.core.model.views import JobView
from clusterd.drivers.mindcluster.state import Flow
from tests.support.formats.schema import leaves


class Maker:
    def __init__(self):
        self._numbers = count(100)

    def __call__(self, kind):
        return self._make(inspect.type_info(kind))

    def _make(self, kind, default=None):
        number, make = next(self._numbers), self._make
        match kind:
            case inspect.StructType():
                return kind.cls(**{f.name: make(f.type, f.default) for f in kind.fields})
            case inspect.TypedDictType():
                return {f.name: make(f.type) for f in kind.fields}
            case inspect.UnionType():
                return make(next(k for k in kind.types if k != inspect.NoneType()), default)
            case inspect.EnumType():
                others = [member for member in kind.cls if member is not default]
                return others[number % len(others)]
            case inspect.DictType():
                return {make(kind.key_type): make(kind.value_type)}
            case inspect.TupleType():
                return tuple(map(make, kind.item_types))
            case inspect.CollectionType():
                return _COLLECTIONS[type(kind)]([make(kind.item_type)])
            case inspect.BoolType():
                return default is not True
            case inspect.IntType() | inspect.AnyType():
                return number
            case inspect.FloatType():
                return number + 0.5
            case inspect.StrType():
                return f"t{number}"
        raise NotImplementedError(kind)


_COLLECTIONS = {
    inspect.ListType: list,
    inspect.VarTupleType: tuple,
    inspect.SetType: set,
    inspect.FrozenSetType: frozenset,
}


def span_key(span):
    return span.node, span.source, span.fault.key, span.opened


def changes():
    make, jobs = Maker(), {}
    for flow in leaves(Flow):
        record = make(drivers.record_type())
        record.drivers["mindcluster"].flow = make(flow)
        jobs[record.spec.id] = StoredJob(replace(make(JobView), spec=record.spec), record)
    deleted, node, pod, span, problem = map(make, (JobView, NodeView, Pod, FaultSpan, Problem))
    # Two, since the newest of each never moves to an archive.
    incidents, entries = [make(Incident), make(Incident)], [make(Entry), make(Entry)]
    return Changes(
        cluster=make(ClusterRecord),
        jobs=jobs | {deleted.spec.id: StoredJob(deleted, None)},
        node_records={node.name: make(NodeRecord)},
        incidents={incident.id: incident for incident in incidents},
        entries=entries,
        pending_writes={
            write.key: PendingWrite(write, make(float)) for write in map(make, leaves(Write))
        },
        spans={span_key(span): span},
        nodes={node.name: node},
        pods={pod.uid: pod},
        problems={problem.subject: problem},
    )

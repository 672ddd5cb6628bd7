"""The Ascend fault codes that the fault rules single out."""

from clusterd.core.model.config import CodeRules, Relation
from clusterd.core.model.faults import FaultType

_MEMORY_ERROR = "80E01801"
_COLLECTIVE_ERROR = "8C1F860B"
_PORT_DOWN = "81078603"
_SWITCH_PORT_DOWN = "[0x08520003,na,L2,na]"
_COMPLETION_QUEUE_ERRORS = ("8C1F8608", "4C1F8608")

BUILT_IN = CodeRules(
    retryable={_MEMORY_ERROR: FaultType.MEMORY, _COLLECTIVE_ERROR: FaultType.NETWORK},
    companions=frozenset({"80C98009", "80CB8009"}),
    stress_test=frozenset({"80818C05", "80818C06"}),
    link_down=frozenset({_PORT_DOWN, _SWITCH_PORT_DOWN}),
    relations=(
        Relation("8C1F8609", (_PORT_DOWN,), separates=False),
        Relation(_COLLECTIVE_ERROR, (_PORT_DOWN,), separates=True),
        Relation(_COLLECTIVE_ERROR, (_SWITCH_PORT_DOWN,), separates=True),
        *(Relation(code, (_PORT_DOWN,), separates=True) for code in _COMPLETION_QUEUE_ERRORS),
    ),
    windows={_PORT_DOWN: 300, _SWITCH_PORT_DOWN: 300},
    late_triggers=frozenset(_COMPLETION_QUEUE_ERRORS),
)

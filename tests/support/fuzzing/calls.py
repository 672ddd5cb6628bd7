"""Random requests for every RPC, made from its descriptor and sent with a token that may."""

import asyncio
from collections import Counter
from contextlib import suppress
from random import Random

import grpc
from google.protobuf.descriptor import FieldDescriptor as Field

from clusterd.access.identity import Role
from clusterd.rpc.permissions import RULES
from tests.support.fuzzing.mutations import WORDS, mutate
from tests.support.security import DIRECT, METHODS, bearer
from tests.support.services import SENT

FAILURES = {"crashed", "hung", "UNAVAILABLE"}

_NUMBERS = [0, 1, 2, 3, 8, 201, 404, 405, 499, -1, 2**31 - 1, 2**32 - 1, 2**63 - 1, 2**64 - 1]
_REALS = [0, 1.5, -1, 1e308, float("nan"), float("inf")]
# What gets a request past its first checks.
_PLAUSIBLE = {
    "role": ["taskd", "sdk", "CCAgent", "mindie-ms-controller"],
    "jobNsName": ["a/job"],
    "resource": ["CCAE", "Netmind", "pingmesh", "fd-online"],
    "version": ["1.0"],
    "faultType": ["0", "1", "2", "NPU", "Node"],
    "faultCode": ["220001001", "010001001"],
    "assertion": ["occur", "recover", "once"],
    "level": ["SeparateNPU", "NotHandleFault", "RestartRequest", "SeparateFault"],
    "part": ["device", "network", "host", "switch"],
    "state": ["training", "dead", "parked", "done"],
    "port": [2222],
    "pod_rank": [0],
    **{name: [1] for name in ("pods", "ranks_per_pod", "generation")},
    **{name: ["retry", "recover", "dump", "exit"] for name in ("strategy", "strategies")},
    **{name: [SENT] for name in ("timestamp", "faultTime")},
    **{name: ["message-1", "message-2"] for name in ("id", "faultId")},
    **{name: ["node-a"] for name in ("node", "nodeName", "nicOps", "stressParam")},
}


def _scalar(field, name, random, wildness):
    is_text = field.type == Field.TYPE_STRING
    plausible = [each for each in _PLAUSIBLE.get(name, ()) if isinstance(each, str) == is_text]
    if random.random() > wildness:
        return random.choice(plausible or (["0", "1"] if is_text else [0, 1]))
    if is_text:
        return random.choice(WORDS)
    return random.choice(_REALS if field.type == Field.TYPE_DOUBLE else _NUMBERS)


def _fill(message, job, random, wildness):
    for field in message.DESCRIPTOR.fields:
        name, held, inner = field.name, getattr(message, field.name), field.message_type
        count = random.choice([0, 2, 5] if random.random() < wildness else [1, 1, 1, 2])
        for _ in range(count if field.is_repeated else min(count, 1)):
            with suppress(
                ValueError, TypeError, OverflowError
            ):  # the number does not fit the field
                if inner and inner.GetOptions().map_entry:
                    key = _scalar(inner.fields[0], name, random, wildness)
                    if inner.fields[1].message_type:
                        _fill(held[key], job, random, wildness)
                    else:
                        held[key] = _scalar(inner.fields[1], "", random, wildness)
                elif inner:
                    _fill(held.add() if field.is_repeated else held, job, random, wildness)
                elif field.is_repeated:
                    held.append(_scalar(field, name, random, wildness))
                elif name in ("jobId", "jobID", "job") and random.random() > wildness:
                    setattr(message, name, job)
                else:
                    setattr(message, name, _scalar(field, name, random, wildness))
    return message


def token_for(cluster, method):
    roles = RULES[method].roles if method in RULES else ()
    if Role.AGENT in roles:
        return cluster.keys.token("agent", "node-a")
    if Role.JOB in roles and Role.OPERATOR not in roles:
        return cluster.keys.token("job", cluster.a.uid)
    return cluster.keys.token("operator", "fuzzer")


def _request(method, job, random):
    wildness = random.choice([0, 0.03, 0.1, 0.5])
    data = _fill(METHODS[method](), job, random, wildness).SerializeToString()
    return mutate(data, random) if random.random() < 0.2 else data


async def _outcome(channel, method, messages, token):
    if len(messages) == 1:
        call = channel.unary_stream(method)(*messages, metadata=bearer(token))
    else:
        call = channel.stream_stream(method)(iter(messages), metadata=bearer(token))

    async def drain():
        with suppress(grpc.aio.AioRpcError):
            async for _ in call:
                pass

    is_stream = any(word in method for word in ("Subscribe", "Watch"))
    draining = asyncio.create_task(drain())
    await asyncio.wait([draining], timeout=0.05 if is_stream else 60)
    if not draining.done():
        draining.cancel()
        return "open" if is_stream else "hung"
    return "crashed" if "Unexpected <" in await call.details() else (await call.code()).name


async def fuzz(cluster, rounds, seed):
    """Counts how the calls of each method ended. The server's log tells of crashes too."""
    random, outcomes = Random(seed), {method: Counter() for method in METHODS}

    async def one(method, messages):
        outcomes[method][await _outcome(channel, method, messages, token_for(cluster, method))] += 1

    async with grpc.aio.insecure_channel(cluster.server.grpc, DIRECT) as channel:
        for _ in range(rounds):
            calls = []
            for method in random.sample(sorted(METHODS), len(METHODS)):
                count = random.choice([0, 1, 1, 3]) if "Attend" in method else 1
                messages = [_request(method, cluster.a.uid, random) for _ in range(count)]
                calls.append(one(method, messages))
            await asyncio.gather(*calls)
    return outcomes

"""Has the API server review service account tokens, and caches its answers."""

import asyncio
import hashlib
import re
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import msgspec

from clusterd.access.identity import Identity, Role, TokenError, UndecidedError
from clusterd.kubeclient.api import PODS, ApiError
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.objects import Pod
from clusterd.platforms.kubernetes.pod_addresses import job_of

AUDIENCE = "clusterd"
TRUSTED_FOR = 60
# An outage of the API server must not block a job's recovery.
TRUSTED_IN_AN_OUTAGE_FOR = 3600
OUTAGE_WAIT = 1
MAX_ACCEPTED = 50_000
MAX_REJECTED = 5_000
MAX_REVIEWING = 32
# After a restart all agents call at once, and one that is turned away costs another handshake.
MAX_WAITING = 16_384

_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
_JWT = re.compile(r"[\w-]{1,1024}\.[\w-]{1,4096}\.[\w-]{1,2048}", re.ASCII)
_SUBJECT = "Service account tokens"


class _User(msgspec.Struct):
    username: str = ""
    extra: dict[str, list[str]] = {}

    @property
    def account(self) -> str:
        named = re.fullmatch(r"system:serviceaccount:([^:]+):([^:]+)", self.username)
        return f"{named[1]}/{named[2]}" if named else ""

    @property
    def namespace(self) -> str:
        return self.account.partition("/")[0]

    def claim(self, name: str) -> str:
        return next(iter(self.extra.get(f"authentication.kubernetes.io/{name}", ())), "")


class _ReviewStatus(msgspec.Struct):
    authenticated: bool = False
    audiences: list[str] = []
    user: _User = msgspec.field(default_factory=_User)


class _Review(msgspec.Struct):
    status: _ReviewStatus


class _Account(NamedTuple):
    role: Role
    name: str  # the account, an agent's node, or a job's pod
    pod_uid: str = ""


def _key(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


class ServiceAccounts:
    def __init__(
        self,
        cluster: Cluster,
        roles: Mapping[str, Role],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._cluster, self._roles, self._clock = cluster, roles, clock
        # There are two caches, so that a flood of wrong tokens cannot evict the valid ones.
        self._accepted: OrderedDict[bytes, tuple[float, _Account]] = OrderedDict()
        self._rejected: OrderedDict[bytes, tuple[float, str]] = OrderedDict()
        self._pending: dict[bytes, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(MAX_REVIEWING)

    def recall(self, token: str) -> Identity | None:
        if not _JWT.fullmatch(token):
            raise TokenError("the token is wrong")
        return self._known(_key(token), TRUSTED_FOR)

    async def review(self, token: str) -> Identity:
        key = _key(token)
        if key not in self._pending and len(self._pending) < MAX_WAITING:
            self._pending[key] = asyncio.create_task(self._ask(key, token))
        if task := self._pending.get(key):
            await asyncio.wait([task], timeout=OUTAGE_WAIT if key in self._accepted else None)
        if identity := self._known(key, TRUSTED_IN_AN_OUTAGE_FOR):
            return identity
        raise UndecidedError("the API server has not said whose token this is; try again")

    def _known(self, key: bytes, trusted_for: float) -> Identity | None:
        now = self._clock()
        if (rejected := self._rejected.get(key)) and now - rejected[0] < TRUSTED_FOR:
            raise TokenError(rejected[1])
        if (accepted := self._accepted.get(key)) is None or now - accepted[0] >= trusted_for:
            return None
        account = accepted[1]
        if account.role is not Role.JOB:
            return Identity(account.role, account.name)
        pod = self._cluster.pods.objects.get(account.name)
        if pod is None or pod.metadata.uid != account.pod_uid or not job_of(self._cluster, pod):
            raise TokenError(f"the pod {account.name} is part of no job that the server knows")
        return Identity(Role.JOB, pod.job)

    async def _ask(self, key: bytes, token: str) -> None:
        spec = {"token": token, "audiences": [AUDIENCE]}
        try:
            async with self._turns:
                answer = await self._cluster.api.request("POST", _REVIEWS, {"spec": spec})
            status = msgspec.json.decode(answer, type=_Review).status
            node = status.user.claim("node-name") or await self._node_of(status.user)
        except (ApiError, msgspec.DecodeError) as error:
            cause = str(error).replace(token, "***")
            self._cluster.problems.set(_SUBJECT, f"they cannot be checked: {cause}")
            return
        finally:
            del self._pending[key]
        self._cluster.problems.set(_SUBJECT, "")
        self._accepted.pop(key, None)
        self._rejected.pop(key, None)
        try:
            self._accepted[key] = self._clock(), self._account(status, node)
        except TokenError as error:
            self._rejected[key] = self._clock(), str(error)
        if len(self._accepted) > MAX_ACCEPTED:
            self._accepted.popitem(last=False)
        if len(self._rejected) > MAX_REJECTED:
            self._rejected.popitem(last=False)

    def _role_of(self, user: _User) -> Role | None:
        roles = self._roles
        return roles.get(user.account) or roles.get(f"{user.namespace}/*") or roles.get("*")

    async def _node_of(self, user: _User) -> str:
        """Looks up an agent's node, since before Kubernetes 1.30 a token names only its pod."""
        if not user.claim("pod-uid") or self._role_of(user) is not Role.AGENT:
            return ""
        by_name = f"metadata.name={user.claim('pod-name')}"
        pods = await self._cluster.api.select(PODS.path(user.namespace), Pod, fieldSelector=by_name)
        return next((p.spec.node_name for p in pods if p.metadata.uid == user.claim("pod-uid")), "")

    def _account(self, status: _ReviewStatus, node: str) -> _Account:
        user = status.user
        space, name = user.namespace, user.account
        if not (status.authenticated and name and AUDIENCE in status.audiences):
            raise TokenError(f"the token is wrong, or its audience is not {AUDIENCE}")
        if (role := self._role_of(user)) is None:
            raise TokenError(f"the service account {name} is not in service_accounts")
        if role is Role.AGENT:
            if not node:
                raise TokenError(f"this token of {name} is bound to no node")
            return _Account(role, node)
        if role is Role.JOB:
            if not user.claim("pod-uid"):
                raise TokenError(f"this token of {name} is bound to no pod")
            return _Account(role, f"{space}/{user.claim('pod-name')}", user.claim("pod-uid"))
        return _Account(role, name)

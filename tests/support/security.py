"""Certificates, tokens, and callers from chosen loopback addresses."""

import asyncio
import importlib
import pkgutil
import re
import secrets
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress

import grpc
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

from clusterd import wire
from clusterd.access.identity import Identity, Role
from clusterd.access.tokens import read_keyring

DIRECT = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)


def _methods():
    names = [module.name for module in pkgutil.iter_modules(wire.__path__)]
    # The kubelet serves that one.
    ours = [name for name in names if name.endswith("_pb2") and name != "podresources_pb2"]
    files = [importlib.import_module(f"clusterd.wire.{name}") for name in ours]
    return {
        f"/{service.full_name}/{method.name}": GetMessageClass(method.input_type)
        for file in (*files, health_pb2, reflection_pb2)
        for service in file.DESCRIPTOR.services_by_name.values()
        for method in service.methods
    }


METHODS = _methods()  # each one's path, and the class of its request


class Authority:
    def __init__(self, folder, name):
        self._folder, self.cert, self._key = folder, folder / f"{name}.crt", folder / f"{name}.key"
        _make_certificate(name, self.cert, self._key)

    def issue(self, name, valid_for="IP:127.0.0.1"):
        """The paths of a new certificate and of its key."""
        cert, key = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        signed = ["-CA", self.cert, "-CAkey", self._key, "-addext", "basicConstraints=CA:FALSE"]
        _make_certificate(name, cert, key, *signed, "-addext", f"subjectAltName={valid_for}")
        return cert, key

    def grpc(self, pair=None):
        cert, key = (path.read_bytes() for path in pair) if pair else (None, None)
        return grpc.ssl_channel_credentials(self.cert.read_bytes(), key, cert)

    def context(self, pair=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.cert)
        if pair:
            context.load_cert_chain(*pair)
        return context


def _make_certificate(name, cert, key, *flags):
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-days", "2", "-subj", f"/CN={name}", "-out", cert, "-keyout", key]
    subprocess.run([*command, *flags], check=True, capture_output=True)


class Keys:
    """All the files of a server with mutual TLS and tokens, and of one client."""

    def __init__(self, folder):
        self.authority = Authority(folder, "authority")
        self.server, self.client = self.authority.issue("server"), self.authority.issue("client")
        self.secret, self.secrets_file = secrets.token_hex(32), folder / "secrets"
        self.secrets_file.write_text(f"{self.secret}\n")
        self._keyring = read_keyring(self.secrets_file)
        self.settings = {
            "tls_cert_file": self.server[0],
            "tls_key_file": self.server[1],
            "tls_client_ca_file": self.authority.cert,
            "grpc_tls_port": 0,
            "token_secrets_file": self.secrets_file,
        }
        self.variables = {
            "CLUSTERD_CA_FILE": str(self.authority.cert),
            "CLUSTERD_CERT_FILE": str(self.client[0]),
            "CLUSTERD_KEY_FILE": str(self.client[1]),
        }

    def token(self, role, name, expiry=0, namespaces=()):
        return self._keyring.issue(Identity(Role(role), name, namespaces), expiry)

    def channel(self, target):
        return grpc.aio.secure_channel(target, self.authority.grpc(self.client), DIRECT)


def tls_target(log):
    found = re.search(r"gRPC over TLS on (\S+),", log)
    return found and found[1]


def bearer(token):
    return (("authorization", f"Bearer {token}"),) if token else ()


def request_about(method, subject):
    """The least request that names a job or a node, if the method's can."""
    request = METHODS[method]()
    for field in ("jobId", "jobID", "job", "node"):
        if hasattr(request, field):
            setattr(request, field, subject)
    if hasattr(request, "identity"):
        request.identity.job = subject
    return request.SerializeToString()


def start(channel, method, *messages, token=""):
    """Any method, by bytes."""
    if len(messages) == 1:  # a streaming client hides a status that overtakes its write
        return channel.unary_stream(method)(*messages, metadata=bearer(token), timeout=60)
    return channel.stream_stream(method)(iter(messages), metadata=bearer(token), timeout=60)


async def status(channel, method, *messages, token=""):
    """Of a call that ends by itself."""
    call = start(channel, method, *messages, token=token)
    with suppress(grpc.aio.AioRpcError):
        async for _ in call:
            pass
    return await call.code()


def connect_from(source, target):
    host, _, port = target.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=60, source_address=(source, 0))


@asynccontextmanager
async def relay_from(source, target, connect=connect_from):
    """Gives an address whose connections reach `target` from `source`."""

    async def pump(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def forward(reader, writer):
        with suppress(asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection(sock=connect(source, target))
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    server = await asyncio.start_server(forward, "127.0.0.1", 0)
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()


@asynccontextmanager
async def channel_from(source, target, connect=connect_from):
    async with (
        relay_from(source, target, connect) as near,
        grpc.aio.insecure_channel(near, DIRECT) as made,
    ):
        yield made

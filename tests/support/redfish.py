"""A BMC on loopback, with the bad habits of real ones."""

import json
import ssl
import threading
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from clusterd.access import self_signed

SYSTEMS = "/redfish/v1/Systems"
CREDENTIALS = "admin:pass:wörd "
_AUTHORIZATION = f"Basic {b64encode(CREDENTIALS.encode()).decode()}"


def _error(message):
    return {"error": {"message": "See below", "@Message.ExtendedInfo": [{"Message": message}]}}


class System:
    """`listed` is where it shows its reset types: `inline`, in an `ActionInfo`, or nowhere."""

    def __init__(self, name, on_boot=lambda: None, **fields):
        self.path, self.fields, self.on_boot = f"{SYSTEMS}/{name}", fields, on_boot
        self.allowed, self.listed = ["On", "ForceOff", "GracefulRestart", "ForceRestart"], "inline"
        self.target = f"{self.path}/Actions/ComputerSystem.Reset"
        self.power, self.resets, self.boots, self._coming = "On", [], 0, []
        self.stays_off, self.is_dead = False, False  # after a cycle; even when it is turned on
        self.answer = 204  # None drops the connection once it has acted

    def read(self):
        """Its power follows a reset only after some readings."""
        if self._coming:
            self.power = self._coming.pop(0)
            if self.power == "PoweringOn":
                self.boots += 1
                self.on_boot()
        action = {"target": self.target}
        if self.listed == "inline":
            action["ResetType@Redfish.AllowableValues"] = self.allowed
        elif self.listed == "ActionInfo":
            action["@Redfish.ActionInfo"] = f"{self.path}/ResetActionInfo"
        actions = {"#ComputerSystem.Reset": action}
        return {"PowerState": self.power, "Actions": actions, "UUID": None} | self.fields

    def reset(self, kind):
        self.resets.append(kind)
        if kind not in self.allowed:
            return 400, _error(f"{kind} is not in the list of acceptable values")
        if (kind == "On") != (self.power == "Off"):
            return 409, _error(f"Server is already powered {self.power}")
        if self.answer and self.answer >= 400:
            return self.answer, _error("The chassis is in lockdown")
        comes_up = not self.is_dead and (kind == "On" or not (self.stays_off or kind == "ForceOff"))
        self._coming = [self.power, "Off"] + ["PoweringOn", "On"] * comes_up
        return self.answer, None


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self._reply(*self.server.bmc.respond(self, None))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._reply(*self.server.bmc.respond(self, body))

    def _reply(self, status, body, location=None):
        if status is None:
            return
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        if location:
            self.send_header("Location", location)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(b"" if body is None else json.dumps(body).encode())


class MockBmc:
    """Use as a context manager. Its files go into `folder`."""

    def __init__(self, folder):
        self.systems, self.requests, self._lock = [], [], threading.Lock()
        self.moved = {SYSTEMS: f"{SYSTEMS}/"}
        folder.mkdir(parents=True, exist_ok=True)
        self.credentials, self.ca, key = folder / "credentials", folder / "ca.crt", folder / "key"
        self.credentials.write_text(f"{CREDENTIALS}\n")
        for path, pem in zip((self.ca, key), self_signed.make(["localhost"]), strict=True):
            path.write_bytes(pem)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.ca, key)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self._server.bmc, self.port = self, self._server.server_port
        self.url = f"https://localhost:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, name, **fields):
        self.systems.append(System(name, **fields))
        return self.systems[-1]

    def respond(self, request, body):
        with self._lock:
            path = request.path
            self.requests.append(path)
            if request.headers["Authorization"] != _AUTHORIZATION:
                return 401, None
            if body is None and self.requests.count(path) % 5 == 1:
                return 503, "<html>busy</html>"
            if path in self.moved:
                return 308, None, self.moved[path]
            if path == f"{SYSTEMS}/":
                return 200, {"Members": [{"@odata.id": one.path} for one in self.systems]}
            for system in self.systems:
                if path == system.path:
                    return 200, system.read()
                if path == f"{system.path}/ResetActionInfo":
                    parameter = {"Name": "ResetType", "AllowableValues": system.allowed}
                    return 200, {"Parameters": [parameter]}
                if path == system.target and body:
                    return system.reset(body["ResetType"])
            return 404, _error("There is no such resource")

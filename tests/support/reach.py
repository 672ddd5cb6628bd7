"""Every gRPC method and HTTP route, and which of them a caller gets into."""

import asyncio
import re
import types

from starlette.routing import Mount

from clusterd.access.addresses import Addresses
from clusterd.access.authenticator import Authenticator
from clusterd.access.http_auth import HttpAuthConfig
from clusterd.web.app import StatusView
from clusterd.web.backend import Backend
from tests.support.security import METHODS, REFUSALS, request_about, start


def named(*parts):
    return {method for method in METHODS if any(part in method for part in parts)}


PUBLIC = named("/grpc.health.", "/Recover/HealthCheck")
AGENT = named("/clusterd.v1.NodeAgents/Attend")
LAUNCHER = named("/clusterd.v1.Launchers/Attend") | {"/clusterd.v1.Launchers/ReportTimes"}
CLIENT = named(
    "/Recover/Init", "/Recover/Re", "SubscribeProcess", "SubscribeNotify", "SubscribeData"
)
FOLLOW = named("/fault.Fault/Register", "SubscribeFault", "/config.Config/")
QUERY = named("GetFaultMsgSignal")
READ = named("/job.Job/", "GetTraining", "SubscribeSwitchNic", "SubscribeStressTest", "Reflection")
ORDER = named("SwitchNicTrack", "/Recover/StressTest", "SendPublicFault", "ModifyTraining")
OF_A_JOB = CLIENT | FOLLOW | QUERY


async def check_reach(channel, subject, allowed, token=""):
    async def is_refused(method):
        call = start(channel, method, request_about(method, subject), token=token)
        await call.initial_metadata()
        # A stream that is let in stays open, so only where a refusal is due is it waited for long.
        ending = asyncio.ensure_future(call.code())
        await asyncio.wait([ending], timeout=0.1 if method in PUBLIC | allowed else 30)
        call.cancel()
        return await ending in REFUSALS

    refused = await asyncio.gather(*map(is_refused, METHODS))
    reached = {method for method, no in zip(METHODS, refused, strict=True) if not no}
    assert reached == PUBLIC | allowed, reached ^ (PUBLIC | allowed)


PROBES = {(method, path) for method in ("GET", "HEAD") for path in ("/healthz", "/livez")}

OPEN = PROBES | {("GET", "/static/icon.svg"), ("GET", "/sign-in"), ("POST", "/sign-out")}


def _leaves(routes, prefix=""):
    for route in routes:
        if isinstance(route, Mount):
            yield "GET", f"{route.path}/icon.svg"
        elif inner := getattr(route, "original_router", None):
            yield from _leaves(inner.routes, prefix + route.include_context.prefix)
        else:
            path = re.sub(r"\{.*?\}", "1", prefix + route.path)
            yield from ((method, path) for method in route.methods)


def all_routes():
    auth = HttpAuthConfig(Authenticator(), Addresses(), None, False)
    app = StatusView(Backend(types.SimpleNamespace(standing_by=False), None), auth)._app
    found = set(_leaves(app.routes))
    assert found > {("POST", "/api/v1/pause"), ("GET", "/metrics"), ("GET", "/nodes/1"), *PROBES}
    return found - {("POST", "/sign-in")}  # it takes its token from the form


def routes_reached(client, routes):
    # No route knows this field, so an order that is let in changes nothing.
    wrong = {"no": "such"}
    return {
        (method, path)
        for method, path in routes
        if client.request(method, path, params=wrong, json=wrong).status_code not in (401, 403)
    }

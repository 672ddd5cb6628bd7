"""Finds a node's BMC, and reads what it takes to talk to it."""

import ipaddress
import ssl
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress

from yarl import URL

from clusterd.access.addresses import read_networks
from clusterd.executors.base import StepError
from clusterd.settings import Settings
from clusterd.settings.executors import fill_node, read_bmc_url

ANNOTATION = "clusterd/bmc"


class BmcAccess:
    """Its methods raise StepError. Files are read at each use, so they may change."""

    def __init__(self, settings: Settings, annotation_of: Callable[[str], str]) -> None:
        self._settings, self._annotation_of = settings, annotation_of
        self._networks = read_networks(settings.redfish_networks or "")

    def locate(self, node: str) -> tuple[URL, bool]:
        """Returns the address, and whether the node's own kubelet could have written it."""
        if self._networks and (text := self._annotation_of(node).strip()):
            with suppress(ValueError):
                url = read_bmc_url(text if "://" in text else f"https://{text}")
                # Never a name: whoever owns it could point it elsewhere after this check.
                address = ipaddress.ip_address(url.host or "")
                if any(address in network for network in self._networks):
                    return url, True
            raise StepError(f"its annotation {ANNOTATION} is no IP address in redfish_networks")
        if not self._settings.redfish_url:
            raise StepError(f"it has no annotation {ANNOTATION}, and redfish_url is not set")
        try:
            return read_bmc_url(fill_node(self._settings.redfish_url, node)), False
        except ValueError as error:
            raise StepError(f"redfish_url gives no address for it: {error}") from None

    def authorization(self) -> str:
        path = self._settings.redfish_credentials_file
        assert path
        try:
            pair = path.read_bytes().rstrip(b"\r\n")
        except OSError as error:
            raise StepError(f"cannot read {path}: {error.strerror}") from None
        if b":" not in pair or b"\n" in pair:
            raise StepError(f"{path} must hold one line, USER:PASSWORD")
        return f"Basic {b64encode(pair).decode()}"

    def tls(self) -> ssl.SSLContext | bool:
        if not self._settings.redfish_verify:
            return False
        path = self._settings.redfish_ca_file
        try:
            context = ssl.create_default_context(cafile=path)
        except OSError as error:
            raise StepError(f"cannot read certificates from {path}: {error.strerror}") from None
        # The file may list BMCs' own certificates, which seldom follow RFC 5280 to the letter.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

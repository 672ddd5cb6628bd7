"""Reads the text and the XML of `nvidia-smi -q` into one form: each GPU's fields."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.parsers import expat

from clusterd.probing.kernel import PCI_ADDRESS, pci_address
from clusterd.probing.readings import QUERIED

_DEEPEST = 8
_XML_START = re.compile(r"<nvidia_smi_log\b|<gpu\s+id=", re.I)
_XML_FRAME = re.compile(r"<\?xml[^<>]*>|<!DOCTYPE[^<>]*>|</?nvidia_smi_log>")
_GPU_HEADING = re.compile(rf"GPU {PCI_ADDRESS}:?", re.I)
_FIELD = re.compile(r"([a-z][^:]{0,60}?) ?:(?: (.*))?", re.I)
# The headings that matter, with their depth. A paste may have lost its indentation.
_HEADINGS = {
    "ecc errors": 0,
    "volatile": 1,
    "aggregate": 1,
    "single bit": 2,
    "double bit": 2,
    "retired pages": 0,
    "single bit ecc": 1,
    "double bit ecc": 1,
}


class Field(NamedTuple):
    path: str  # its headings and its name, in lower case, as in `remapped rows/pending`
    value: str


@dataclass
class Listing:
    gpus: dict[str, list[Field]] = field(default_factory=dict)  # by PCI address
    cut_off: str = ""


def parse(text: str) -> Listing:
    listing = Listing()
    if start := _XML_START.search(text):
        _read_xml(text[start.start() :], listing)
    else:
        _read_text(text, listing)
    return listing


def _name(text: str) -> str:
    return text.replace("_", " ").lower()


def _read_text(text: str, listing: Listing) -> None:
    gpu = QUERIED
    headings: list[str] = []
    for raw in text.splitlines():
        line = " ".join(raw[:500].lstrip("> \t").split())
        if found := _GPU_HEADING.fullmatch(line):
            gpu, headings = pci_address(found[1]), []
            listing.gpus.setdefault(gpu, [])
        elif found := _FIELD.fullmatch(line):
            path = "/".join([*headings, _name(found[1])])
            listing.gpus.setdefault(gpu, []).append(Field(path, found[2] or ""))
        elif line:
            headings = [*headings[: _HEADINGS.get(_name(line), 0)], _name(line)]


def _read_xml(text: str, listing: Listing) -> None:
    """The text starts after any DTD, so no entity can be declared, and none is expanded."""
    gpu = QUERIED
    tags: list[str] = []
    content: list[str] = []

    def begin(tag: str, attributes: dict[str, str]) -> None:
        nonlocal gpu
        if tag == "gpu" and (found := re.fullmatch(PCI_ADDRESS, attributes.get("id", ""), re.I)):
            gpu = pci_address(found[1])
            listing.gpus.setdefault(gpu, [])
        tags.append(_name(tag))
        content.clear()

    def end(_: str) -> None:
        if value := " ".join("".join(content).split()):
            listing.gpus.setdefault(gpu, []).append(Field("/".join(tags[-_DEEPEST:]), value))
        tags.pop()
        content.clear()

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = begin, end
    parser.CharacterDataHandler = content.append
    # One root for all: `-l` prints several documents, and a paste may hold several GPUs.
    body = _XML_FRAME.sub("", text[: text.rfind(">") + 1])
    try:
        parser.Parse(f"<log>{body}", False)
    except expat.ExpatError as error:
        listing.cut_off = f"the XML is broken: {expat.ErrorString(error.code)}"
    if len(tags) > 1 and not listing.cut_off:
        listing.cut_off = f"the XML ends inside <{tags[-1].replace(' ', '_')}>"

"""Shows pages and the API's sentences in a platform's own words. Names of fields stay."""

import html
import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clusterd.web.readers import Readers

Reword = Callable[[str], str]

_SHORT = 2048  # bytes that are reworded at once, so that no probe waits behind pages
# The fields that hold the server's sentences, and no name or line of a log.
_SENTENCES = frozenset(
    {"reason", "cause", "category", "text", "sentences", "summary", "headline", "need", "why"}
    | {"needs_person", "unenforced", "repair_status", "protection", "hidden_because", "new_pods"}
    | {"note", "notes", "not_counted", "ticket", "message", "error"}
)
_QUOTED_OR_TEXT = re.compile(
    r'<(bdi|code|pre|script)\b.*?</\1>|(?<=>)([^<]+)|(?<=data-label=")([^"]+)', re.DOTALL
)


def _is_quoted(record: dict[str, Any], key: str) -> bool:
    """An order's reason is its operator's, and a coded fault's message is its reporter's."""
    is_fault = bool(record.get("code") and record.get("level"))
    return (key == "reason" and "who" in record) or (key == "message" and is_fault)


def in_json(
    value: Any, reword: Reword, is_sentence: bool = False, fields: frozenset[str] = _SENTENCES
) -> Any:
    if isinstance(value, dict):
        return {
            key: in_json(
                each,
                reword,
                key in fields and not _is_quoted(value, key),
                fields | {"name", "label"} if key == "by_cause" else fields,
            )
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [in_json(each, reword, is_sentence, fields) for each in value]
    return reword(value) if is_sentence and isinstance(value, str) else value


def in_body(body: bytes, reword: Reword, is_page: bool, _database: object = None) -> bytes:
    def in_text(found: re.Match[str]) -> str:
        text = html.unescape(found[0])
        return found[0] if found[1] or (new := reword(text)) == text else html.escape(new)

    if is_page:
        return _QUOTED_OR_TEXT.sub(in_text, body.decode()).encode()
    return json.dumps(in_json(json.loads(body), reword), ensure_ascii=False).encode()


class Reworded:
    def __init__(self, app: ASGIApp, reword: Reword, readers: Readers) -> None:
        self._app, self._reword, self._readers = app, reword, readers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        held: list[Message] = []

        async def reworded(message: Message) -> None:
            if message["type"] == "http.response.start":
                kind = MutableHeaders(scope=message).get("content-type", "")
                if kind.startswith(("text/html", "application/json")):
                    held.append(message)
                    return
            elif held:
                headers, body = MutableHeaders(scope=held[0]), message.get("body")
                if body and not message.get("more_body"):
                    is_page = headers["content-type"].startswith("text/html")
                    task = partial(in_body, body, self._reword, is_page)
                    message["body"] = task() if len(body) < _SHORT else await self._readers.do(task)
                    headers["content-length"] = str(len(message["body"]))
                await send(held.pop())
            await send(message)

        await self._app(scope, receive, reworded)

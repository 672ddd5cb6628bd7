"""Sends incidents to a webhook, in order and at least once, without delaying recoveries."""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import datetime

import aiohttp
from prometheus_client import Counter
from pydantic import BaseModel, Field
from yarl import URL

from clusterd.bounds import clean_text
from clusterd.core.model.effects import Effect, IncidentChanged
from clusterd.core.model.incidents import Action
from clusterd.engine.port import StoreError
from clusterd.store import announcements
from clusterd.store.announcements import Due, News
from clusterd.times import moment
from clusterd.web import models, present
from clusterd.web.backend import Backend
from clusterd.web.errors import ApiError
from clusterd.web.rewording import Reword, in_json
from clusterd.web.words import duration, sentence

log = logging.getLogger(__name__)

TIMEOUT = 10
FIRST_RETRY = 1
LONGEST_RETRY = 60
MAX_AGE = 86400
# These refuse the message itself, which must then not hold up the later ones.
_NEVER_ACCEPTED = (400, 413, 422)
# Teams Workflows accepts any body, and then shows nothing unless it holds a card.
TEAMS_HOSTS = (".logic.azure.com", ".logic.azure.us", ".api.powerplatform.com")
# Chat tools read mentions, links and code in these.
_PLAIN = str.maketrans("<>@[]`", "\u2039\u203a\uff20()'")


class Message(BaseModel):
    id: str = Field(description="The same when a message is sent again.")
    event: News
    at: datetime
    text: str
    incident: models.Incident


class _UndeliveredError(Exception):
    pass


def _text(news: News, incident: models.Incident) -> str:
    where = f"job {incident.job_name}" if incident.job else f"node {incident.node}"
    start = f"Incident {incident.id} ({incident.cause if incident.nodes else where})"
    if news is News.OPENED:
        return sentence(f"{start} opened" + ("" if incident.nodes else f": {incident.cause}"))
    if news is News.NEEDS_PERSON:
        return sentence(f"{start} needs a person: {incident.needs_person}")
    action = "" if incident.action is Action.NONE else f" The action was {incident.action}."
    return f"{start} ended as {incident.outcome} after {duration(incident.seconds.total)}.{action}"


def message(news: News, due: Due) -> Message:
    incident = present.incident(due.incident)
    parts = [_text(news, incident), *(incident.ticket if news is News.NEEDS_PERSON else ())]
    return Message(
        id=f"{incident.id}-{news}",
        event=news,
        at=moment(time.time()),
        text=" ".join(map(clean_text, parts)).translate(_PLAIN),
        incident=incident,
    )


def body(payload: Message, url: str) -> dict[str, object]:
    """Adds a card for Teams. The fields stay, since other flows on its hosts may read them."""
    fields: dict[str, object] = payload.model_dump(mode="json")
    if not (URL(url).host or "").endswith(TEAMS_HOSTS):
        return fields
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "TextBlock", "text": payload.text, "wrap": True}],
    }
    attachment = {
        "contentType": "application/vnd.microsoft.card.adaptive",
        "contentUrl": None,
        "content": card,
    }
    return fields | {"type": "message", "attachments": [attachment]}


class Webhook:
    def __init__(
        self,
        backend: Backend,
        url: str,
        attempts: Counter,
        started: float,
        reword: Reword | None = None,
    ) -> None:
        self._reword = reword
        self._backend, self._url, self._attempts = backend, url, attempts
        self._changed = asyncio.Event()
        self._retry = FIRST_RETRY
        self._started = started

    def hear(self, effect: Effect) -> None:
        if isinstance(effect, IncidentChanged):
            self._changed.set()

    async def run(self) -> None:
        timeout = aiohttp.ClientTimeout(TIMEOUT)
        async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as session:
            begun = False
            while True:
                self._changed.clear()
                try:
                    if not begun:
                        database = self._backend.database
                        await asyncio.to_thread(announcements.begin, database, self._started)
                        begun = True
                    while batch := await self._backend.read(
                        lambda db: announcements.due(db, time.time())
                    ):
                        for due in batch:
                            await self._announce(session, due)
                    is_holding = await self._backend.read(announcements.holds_any)
                except (_UndeliveredError, StoreError, ApiError) as error:
                    log.warning("webhook: %s; trying again in %d s", error, self._retry)
                    await asyncio.sleep(self._retry)
                    self._retry = min(2 * self._retry, LONGEST_RETRY)
                else:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(1 if is_holding else None):
                            await self._changed.wait()

    async def _announce(self, session: aiohttp.ClientSession, due: Due) -> None:
        incident, too_old = due.incident, False
        if incident.closed and incident.closed < time.time() - MAX_AGE:
            self._attempts.labels("dropped").inc(len(due.news))
            too_old = True
        for news in due.news:
            if not too_old:
                await self._send(session, message(news, due))
            told_need = due.needs_person and news is not News.OPENED
            await self._record(incident.id, told_need, news is News.ENDED)
        if not due.news:  # it is held, or no longer needs a person and may ask again
            await self._record(incident.id, False, False, due.held)

    async def _record(
        self, incident: int, needs_person: bool, ended: bool, held: bool = False
    ) -> None:
        database = self._backend.database
        await asyncio.to_thread(
            announcements.record,
            database,
            incident,
            needs_person=needs_person,
            ended=ended,
            held=held,
        )

    async def _send(self, session: aiohttp.ClientSession, payload: Message) -> None:
        if self._reword:
            payload = Message.model_validate(in_json(payload.model_dump(), self._reword))
        try:
            async with session.post(
                self._url, json=body(payload, self._url), allow_redirects=False
            ) as response:
                status, problem = response.status, f"it answered {response.status}"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # The error's own text may hold the URL.
            status, problem = 0, f"it cannot be reached ({type(error).__name__})"
        if status in _NEVER_ACCEPTED:
            log.error("webhook: %s, so message %s is dropped", problem, payload.id)
            self._attempts.labels("dropped").inc()
        elif 200 <= status < 300:
            self._attempts.labels("delivered").inc()
        else:
            self._attempts.labels("failed").inc()
            raise _UndeliveredError(problem)
        self._retry = FIRST_RETRY

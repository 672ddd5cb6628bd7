"""The ranking of nodes that keep failing, as the API shows it."""

import time
from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from clusterd.store import lemons
from clusterd.times import DAY, moment
from clusterd.web import filters

PERIOD = 30 * DAY


class Lemon(BaseModel):
    node: str
    faults: int = Field(description="That need more than a restart. Those that overlap count once.")
    repairs: int = Field(description="By this server, for a fault.")
    failed_jobs: int = Field(
        description="Whose first failure began here, with no fault reported and no error of "
        "their own diagnosed."
    )
    expected_jobs: float = Field(description="As many as chance would give each node.")
    p_value: float = Field(description="That chance gives some node as many failed jobs.")
    beyond_chance: bool = Field(description=f"`p_value` is below {lemons.SIGNIFICANCE}.")


class Lemons(BaseModel):
    since: datetime
    count: int = Field(description="Of all the nodes that are ranked.")
    items: list[Lemon]


class LemonsQuery(filters.Since):
    limit: int = Field(20, ge=1, le=filters.MAX_PAGE)


def report(connection: Connection, asked: LemonsQuery) -> Lemons:
    since = time.time() - PERIOD if asked.since is None else asked.since
    count, worst = lemons.ranked(connection, since, asked.limit)
    items = [Lemon(**one._asdict(), beyond_chance=one.beyond_chance) for one in worst]
    return Lemons(since=moment(since), count=count, items=items)

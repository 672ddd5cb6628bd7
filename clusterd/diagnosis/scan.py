"""Finds the matching lines of one log, in bounded memory and in one pass.

A rule keeps its first few lines and its last. Once it has the first, it costs nothing more: only
the last blocks in which it matched are kept, and they are searched when the log ends.
"""

import io
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from clusterd.diagnosis import origin
from clusterd.diagnosis.lines import Match, printable
from clusterd.diagnosis.rules import Role, Rule, Rules
from clusterd.diagnosis.text import AHEAD, Block, UnreadableError, blocks

SIGNS_KEPT = 20
_FIRST_KEPT = 4
_FIRST_TRIES = 3000  # matches of one rule that may prove harmless before only a sample is tried
_TRIES_PER_BLOCK = 1
_EMPTY_SEARCH_COST = 50  # what a search of a whole block costs if it finds nothing
_CANN_RANK = re.compile(rb"RankID:(\d{1,7})\)")  # heads the lines of an error
_CHAINED = (b"During handling of the above", b"was the direct cause of")


@dataclass(frozen=True, slots=True)
class Hit:
    rule: Rule
    file: str
    offset: int
    line: int
    text: str
    node: str
    rank: int | None
    time: float | None
    not_before: float | None  # the last time above it, where its line has none
    frame: str
    chained: bool  # raised while another exception was being handled
    named_first: tuple[str, int] | None  # by a launcher's report that begins here


@dataclass
class Scan:
    file: str
    is_empty: bool = True
    error: str = ""  # why it was not read to its end
    hits: list[Hit] = field(default_factory=list)
    signs: dict[str, list[Hit]] = field(default_factory=dict)  # the last lines of each sign


def scan(stream: io.BufferedIOBase, file: str, rules: Rules) -> Scan:
    scanner, result = _Scanner(file, rules), Scan(file)
    try:
        for block in blocks(stream):
            result.is_empty = result.is_empty and not block.text.strip()
            scanner.take(block)
    except UnreadableError as error:
        result.error = str(error)
    result.hits = scanner.failures()
    if result.hits:
        result.signs = scanner.signs({hit.rule.text.cleared_by for hit in result.hits})
    return result


class _Scanner:
    def __init__(self, file: str, rules: Rules) -> None:
        self._file, self._rules = file, rules
        self._node, self._rank = origin.of_path(file)
        self._first: dict[Rule, list[Hit]] = defaultdict(list)
        self._tries: dict[Rule, int] = defaultdict(lambda: _FIRST_TRIES)
        self._last_blocks: dict[Rule, deque[Block]] = defaultdict(lambda: deque(maxlen=2))

    def take(self, block: Block) -> None:
        for rule in self._rules.found_in(block.text):
            self._last_blocks[rule].append(block)
            if rule.role is Role.SIGN or len(self._first[rule]) == _FIRST_KEPT:
                continue
            self._tries[rule] += _TRIES_PER_BLOCK
            if self._tries[rule] > 0:
                self._tries[rule] -= self._collect(rule, block) or _EMPTY_SEARCH_COST

    def _collect(self, rule: Rule, block: Block) -> int:
        """Returns how many matches it tried."""
        first, tried = self._first[rule], 0
        for match in _matches(rule, block, block.start, block.end):
            if self._counts(rule, match):
                first.append(self._hit(rule, block, match))
            tried += 1
            if tried == self._tries[rule] or len(first) == _FIRST_KEPT:
                break
        return tried

    def failures(self) -> list[Hit]:
        hits: list[Hit] = []
        for rule, first in self._first.items():
            hits += {hit.offset: hit for hit in first + self._last(rule, 1)}.values()
        return sorted(hits, key=lambda hit: hit.offset)

    def signs(self, names: set[str]) -> dict[str, list[Hit]]:
        wanted = [rule for rule in self._last_blocks if rule.name in names]
        return {rule.name: self._last(rule, SIGNS_KEPT) for rule in wanted}

    def _last(self, rule: Rule, count: int) -> list[Hit]:
        """Returns the rule's last hits, the latest first."""
        hits: list[Hit] = []
        for block in reversed(self._last_blocks[rule]):
            end, step = block.end, 4096
            while end > block.start:
                start = max(block.text.rfind(b"\n", 0, max(end - step, 0)), end - 2 * step)
                start = max(start, block.start)
                for match in reversed(list(_matches(rule, block, start, end))):
                    if self._counts(rule, match):
                        hits.append(self._hit(rule, block, match))
                        if len(hits) == count:
                            return hits
                end, step = start, step * 2
        return hits

    def _counts(self, rule: Rule, match: Match) -> bool:
        if rule.unless and rule.unless.search(match.line):
            return False
        if rule.role is Role.SIGN:
            return True
        if self._rules.harmless.search(match.line):
            return False
        if rule.above and not rule.above.search(match.above):
            return False
        if rule.unless_above and rule.unless_above.search(match.above):
            return False
        # An exception is ordinary only if no other rule has something to say about it.
        return rule.role is not Role.EXCEPTION or not any(
            self._counts(other, match)
            for other in self._rules.found_in(match.rest)
            if self._says_more(other, rule)
        )

    def _says_more(self, other: Rule, exception: Rule) -> bool:
        if other.role is Role.EXCEPTION:
            return self._rules.precedence[other] < self._rules.precedence[exception]
        return other.role not in (Role.ENDING, Role.SIGN)

    def _hit(self, rule: Rule, block: Block, match: Match) -> Hit:
        text = printable(match.line)
        rank, time = origin.rank_of(text), origin.time_of(text)
        above = b"" if rule.role is Role.SIGN else match.above
        times = (origin.time_of(printable(line[:100])) for line in above.splitlines()[:-40:-1])
        if rank is None and self._rank is None and (heading := _CANN_RANK.findall(match.near)):
            rank = int(heading[-1])
        ending = rule.role is Role.ENDING
        return Hit(
            rule=rule,
            file=self._file,
            offset=block.offset + match.start,
            line=block.line + block.text.count(b"\n", 0, match.start),
            text=text.strip(),
            node=origin.node_of(text) or self._node,
            rank=self._rank if rank is None else rank,
            time=time,
            not_before=time or next(filter(None, times), None),
            frame=printable(match.frame) if rule.role is Role.EXCEPTION else "",
            chained=any(words in above for words in _CHAINED),
            named_first=origin.first_failure(printable(match.below)) if ending else None,
        )


def _matches(rule: Rule, block: Block, start: int, end: int) -> Iterator[Match]:
    """Yields at most one match for each line."""
    limit = end + AHEAD
    while (found := rule.match.search(block.text, start, limit)) and found.start() < end:
        match = Match(block.text, *found.span())
        yield match
        start = max(match.line_end, match.start + 1)

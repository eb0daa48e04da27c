"""Answering a query: looking through the blocks that have its terms, and ranking the hits."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from archiver.format import keys
from archiver.reading.archives import Archives
from archiver.reading.index import blocks, updating
from archiver.reading.index.blocks import Block, Passage
from archiver.reading.index.database import Database
from archiver.reading.index.records import IndexedSession
from archiver.reading.listing import Filters
from archiver.reading.search.query import Query, snippet
from archiver.reading.sharing import Sharing

HITS_PER_SESSION = 3
"""A session's further hits come after those of all the other sessions."""
_FURTHER_BYTES = 16 << 20
"""Once there are enough hits, so much more text is searched for the words side by side."""
_BLOCK_OVERHEAD = 4096


@dataclass
class Hit:
    """A message that has the words. `Reader.show(hit.ref, around=hit.message)` gives it whole."""

    ref: str
    message: str
    session_id: str
    agent: str
    project: str | None
    title: str | None
    date: str
    kind: str
    tool: str | None
    rewound: bool
    before_compaction: int | None
    sidecar: str | None
    snippet: str


class Hits(list[Hit]):
    """Hits, the best first."""

    has_more = False
    """True if the limit left some out."""


class _Rank(NamedTuple):
    """Lower is better."""

    is_loose: bool
    """The words are not side by side and as typed."""
    is_rewound: bool
    shelf: int
    age: int


class _Ranked(NamedTuple):
    """A hit, and its place among the others."""

    rank: _Rank
    hit: Hit


def search(
    archives: Archives,
    query: Query,
    filters: Filters,
    name: str | None,
    limit: int,
    sharing: Sharing | None,
) -> Hits:
    def ask(index: Database) -> list[_Ranked]:
        return _Search(index, query, filters, name, sharing).run(limit)

    answers = updating.consult(archives, filters, name, ask)
    found = _without_repeats(ranked for answer in answers for ranked in answer)
    archives.require_an_answer(found)
    leading, further, counts = [], [], Counter[str]()
    for _, hit in sorted(found, key=lambda ranked: ranked.rank):
        counts[hit.session_id] += 1
        if counts[hit.session_id] <= HITS_PER_SESSION:
            leading.append(hit)
        else:
            further.append(hit)
    hits = Hits([*leading, *further][: limit or None])
    hits.has_more = len(found) > len(hits)
    return hits


def _without_repeats(found: Iterable[_Ranked]) -> list[_Ranked]:
    """A message may be in a fork too, and in a destination's masked copy."""
    first: dict[tuple[str, str], _Ranked] = {}
    for ranked in found:
        first.setdefault((ranked.hit.message, ranked.hit.kind), ranked)
    return list(first.values())


class _Search:
    """One query of one index. Blocks are read in the order of rank, until the best are known."""

    def __init__(
        self,
        index: Database,
        query: Query,
        filters: Filters,
        name: str | None,
        sharing: Sharing | None,
    ) -> None:
        self._index, self._query, self._filters = index, query, filters
        self._name, self._sharing = name, sharing
        self._sessions: dict[int, tuple[IndexedSession, str] | None] = {}
        self._found: dict[tuple[str, str], _Ranked] = {}
        self._snippets: set[tuple[int, str]] = set()
        self._hit_counts, self._exact_counts = Counter[int](), Counter[int]()
        # How many hits would be shown before any session's further ones.
        self._leading = self._leading_exact = 0

    def run(self, limit: int) -> list[_Ranked]:
        enough, further_bytes = limit + 1 if limit else float("inf"), _FURTHER_BYTES
        for number, session_number, size in self._candidate_blocks():
            if self._leading_exact >= enough or further_bytes < 0:
                break
            if self._exact_counts[session_number] >= max(enough, HITS_PER_SESSION):
                continue
            if admitted := self._admitted(session_number):
                only_exact = max(self._leading, self._hit_counts[session_number]) >= enough
                if self._leading >= enough:
                    further_bytes -= size + _BLOCK_OVERHEAD
                self._look_in(self._index.block(number), *admitted, only_exact=only_exact)
        return list(self._found.values())

    def _candidate_blocks(self) -> Iterator[tuple[int, int, int]]:
        first, last = self._filters.period_ns
        conditions: dict[str, object] = {"last_ns >= ?": float(first), "first_ns <= ?": float(last)}
        if expression := self._query.expression():
            conditions["id IN (SELECT rowid FROM terms WHERE terms MATCH ?)"] = expression
        if self._query.shelf is not None:
            conditions["shelf = ?"] = int(self._query.shelf)
        if self._name:
            conditions["session IN (SELECT id FROM sessions WHERE name = ?)"] = self._name
        return self._index.sql.execute(
            f"SELECT id, session, size FROM blocks WHERE {' AND '.join(conditions)} "
            "ORDER BY shelf, last_ns DESC",
            list(conditions.values()),
        )

    def _admitted(self, number: int) -> tuple[IndexedSession, str] | None:
        """Return a session that passes the filters, with the last snapshot of it that does."""
        if number not in self._sessions:
            session = self._index.session(number)
            last_id = self._last_that_passes(session) if session else None
            self._sessions[number] = (session, last_id) if session and last_id else None
        return self._sessions[number]

    def _last_that_passes(self, session: IndexedSession) -> str | None:
        filters, overview = self._filters, session.overview
        if not filters.match_session(session.user, overview.agent, overview.project):
            return None
        if not filters.has_pressure:
            return keys.AFTER_ANY_ID
        snapshots = reversed(overview.snapshots)
        passing = (s.id for s in snapshots if filters.match_pressure(s.trigger, s.usage_percent))
        return next(passing, None)

    def _look_in(
        self, block: Block, session: IndexedSession, last_id: str, *, only_exact: bool
    ) -> None:
        data = block.texts()
        if not (indexes := self._query.candidates(data, side_by_side=only_exact)):
            return
        texts, passages = data.split(blocks.SEPARATOR), block.passages()
        for index in reversed(indexes):
            passage = passages[index]
            is_in_scope = passage.snapshot_id <= last_id and self._filters.in_period(
                passage.time_ns
            )
            if is_in_scope and self._query.admits(passage):
                self._judge(session, block.shelf, passage, texts[index].decode())

    def _judge(self, session: IndexedSession, shelf: int, passage: Passage, text: str) -> None:
        identity, title = (passage.message, passage.kind), session.overview.title
        if identity in self._found or not (place := self._query.find(text)):
            return
        if self._sharing:  # before any of it is cut, and so that a secret cannot be guessed at
            mask = self._sharing.mask_for(session.stored)
            text, title = mask(text), title and mask(title)
            if not (place := self._query.find(text)):
                return
        position, is_exact = place
        hit = _hit(session, passage, title, snippet(text, position))
        if (session.number, hit.snippet) in self._snippets:
            return
        self._snippets.add((session.number, hit.snippet))
        rank = _Rank(not is_exact, hit.rewound, shelf, -passage.time_ns)
        self._found[identity] = _Ranked(rank, hit)
        self._hit_counts[session.number] += 1
        self._leading += self._hit_counts[session.number] <= HITS_PER_SESSION
        if is_exact and not hit.rewound:
            self._exact_counts[session.number] += 1
            self._leading_exact += self._exact_counts[session.number] <= HITS_PER_SESSION


def _hit(session: IndexedSession, passage: Passage, title: str | None, shown: str) -> Hit:
    overview, earlier = session.overview, passage.compactions
    if earlier is None:
        earlier = sum(compaction.time_ns < passage.time_ns for compaction in overview.compactions)
    return Hit(
        ref=session.ref,
        message=passage.message,
        session_id=overview.session_id,
        agent=overview.agent,
        project=overview.project,
        title=title,
        date=keys.timestamp_at(passage.time_ns),
        kind=passage.kind,
        tool=passage.tool,
        rewound=passage.message in overview.rewound and passage.kind != blocks.TITLE,
        before_compaction=earlier + 1 if earlier < len(overview.compactions) else None,
        sidecar=passage.sidecar,
        snippet=shown,
    )

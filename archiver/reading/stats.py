"""Context pressure: how often sessions compact, how full they are then, and what keeping costs."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, timedelta
from itertools import pairwise
from statistics import median

import msgspec

from archiver.format import keys
from archiver.reading import summaries
from archiver.reading.archives import Archives
from archiver.reading.listing import Filters
from archiver.reading.summaries import SessionCopy
from archiver.reading.tallying import PastCompaction

_LONGEST_GAP_SHOWN = 104
"""In weeks. A longer one comes from a wrong clock."""


class Figures(msgspec.Struct):
    """The figures of some sessions."""

    sessions: int = 0
    compactions: int = 0
    auto: int = 0
    manual: int = 0
    median_tokens: float | None = None
    median_percent: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None


class Total(Figures):
    """The figures of all the sessions, with the room that they take."""

    snapshots: int = 0
    bytes_saved: int = 0
    bytes_stored: int = 0


class Report(msgspec.Struct):
    """Weeks are in order. The other groups have those with the most compactions first."""

    total: Total
    by_trigger: dict[str, Figures]
    by_project: dict[str, Figures]
    by_user: dict[str, Figures]
    by_week: dict[str, Figures]

    def sections(self) -> list[tuple[str, dict[str, Figures]]]:
        names = ("trigger", "project", "user", "week")
        return [(name, groups) for name in names if (groups := getattr(self, f"by_{name}"))]


class _Sums:
    """What a group's figures are worked out from."""

    def __init__(self) -> None:
        self.sessions: set[str] = set()
        self.compactions: list[PastCompaction] = []
        self.read = self.written = 0

    def add(
        self, session: str, compactions: list[PastCompaction], tokens: Iterable[list[int]]
    ) -> None:
        self.sessions.add(session)
        self.compactions += compactions
        for read, written in tokens:
            self.read, self.written = self.read + read, self.written + written

    def figures(self) -> Figures:
        triggers = [compaction.trigger for compaction in self.compactions]
        return Figures(
            sessions=len(self.sessions),
            compactions=len(triggers),
            auto=triggers.count("auto"),
            manual=triggers.count("manual"),
            median_tokens=_median(compaction.tokens for compaction in self.compactions),
            median_percent=_median(compaction.percent for compaction in self.compactions),
            input_tokens=self.read or None,
            output_tokens=self.written or None,
        )


class _Counting:
    """Sums sessions, oldest first. What a fork copied counts for the session that had it first."""

    def __init__(self, filters: Filters) -> None:
        self._filters = filters
        self._counted: set[bytes | str] = set()
        self._total, self._room = _Sums(), Total()
        self._by_trigger, self._by_project, self._by_user = (
            defaultdict[str, _Sums](_Sums) for _ in range(3)
        )
        self._by_monday = defaultdict[date, _Sums](_Sums)

    def add(self, copies: list[SessionCopy]) -> None:
        compactions = self._new_compactions(copies)
        if self._filters.has_pressure and not compactions:
            return
        session, tokens = summaries.most_recent(copies), self._new_tokens_by_day(copies)
        ref, overview = session.ref, session.overview
        project, user = (
            self._by_project[overview.project or "unknown"],
            self._by_user[overview.user],
        )
        for sums in (self._total, project, user):
            sums.add(ref, compactions, tokens.values())
        for compaction in compactions:
            self._by_trigger[compaction.trigger or "unknown"].add(ref, [compaction], [])
            self._by_monday[_monday(compaction.time_ns // keys.DAY_NS)].add(ref, [compaction], [])
        for day, used in tokens.items():
            self._by_monday[_monday(day)].add(ref, [], [used])
        self._room.snapshots += len({run for copy in copies for run in copy.session.runs})
        self._room.bytes_saved += overview.bytes_saved
        self._room.bytes_stored += sum(copy.session.overview.bytes_stored for copy in copies)

    def _new_compactions(self, copies: list[SessionCopy]) -> list[PastCompaction]:
        found, filters = [], self._filters
        for each in (each for copy in copies for each in copy.tally.compactions):
            matches = filters.match_pressure(each.trigger, each.percent)
            if matches and filters.in_period(each.time_ns) and each.message not in self._counted:
                self._counted.add(each.message)
                found.append(each)
        return found

    def _new_tokens_by_day(self, copies: list[SessionCopy]) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        first, last = self._filters.period_ns
        for copy in copies:
            for mark, moment, read, written in copy.tally.requests():
                if first <= moment <= last and mark not in self._counted:
                    self._counted.add(mark)
                    used = found.setdefault(moment // keys.DAY_NS, [0, 0])
                    used[0] += read
                    used[1] += written
        return found

    def report(self) -> Report:
        total = msgspec.structs.replace(self._room, **msgspec.structs.asdict(self._total.figures()))
        groups = self._by_trigger, self._by_project, self._by_user
        trigger, project, user = map(_by_count, groups)
        return Report(total, trigger, project, user, _every_week(self._by_monday))


def report(archives: Archives, filters: Filters) -> Report:
    """Sum the compactions that match, whether or not a hook saw them, and their sessions."""
    counting = _Counting(filters)
    for copies in sorted(summaries.gather(archives, filters, with_tallies=True), key=_age):
        counting.add(copies)
    return counting.report()


def _age(copies: list[SessionCopy]) -> tuple[int, str]:
    overview = copies[0].session.overview
    return overview.first_ns, overview.snapshots[0].id


def _by_count(groups: dict[str, _Sums]) -> dict[str, Figures]:
    def rank(name: str) -> tuple[int, int, str]:
        return -len(groups[name].compactions), -len(groups[name].sessions), name

    return {name: groups[name].figures() for name in sorted(groups, key=rank)}


def _monday(days_since_1970: int) -> date:
    day = date(1970, 1, 1) + timedelta(days_since_1970)
    return day - timedelta(day.weekday())


def _every_week(by_monday: dict[date, _Sums]) -> dict[str, Figures]:
    mondays = set(by_monday)
    for earlier, later in pairwise(sorted(by_monday)):
        if (gap := (later - earlier).days // 7) <= _LONGEST_GAP_SHOWN:
            mondays.update(earlier + timedelta(weeks=count) for count in range(gap))
    return {
        monday.strftime("%G-W%V"): by_monday.get(monday, _Sums()).figures()
        for monday in sorted(mondays)
    }


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None

"""Context pressure: how often sessions compact, how full they are then, and what keeping costs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from statistics import median

import msgspec

from archiver.format.snapshot import Snapshot
from archiver.reading import tallying
from archiver.reading.archives import Reader
from archiver.reading.listing import Filters
from archiver.reading.tallying import Compaction


class Group(msgspec.Struct):
    sessions: int = 0
    compactions: int = 0
    auto: int = 0
    manual: int = 0
    median_tokens: float | None = None
    median_percent: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None


class Total(Group):
    snapshots: int = 0
    bytes_saved: int = 0
    bytes_stored: int = 0


class Report(msgspec.Struct):
    total: Total
    by_trigger: dict[str, Group]
    by_project: dict[str, Group]
    by_user: dict[str, Group]
    by_week: dict[str, Group]

    def sections(self) -> list[tuple[str, dict[str, Group]]]:
        names = ("trigger", "project", "user", "week")
        return [(name, groups) for name in names if (groups := getattr(self, f"by_{name}"))]


class _Sums:
    def __init__(self) -> None:
        self.sessions: set[str] = set()
        self.compactions: list[Compaction] = []
        self.read = self.written = 0

    def add(
        self, session: str, compactions: list[Compaction], tokens: Iterable[tuple[int, int]]
    ) -> None:
        self.sessions.add(session)
        self.compactions += compactions
        for read, written in tokens:
            self.read, self.written = self.read + read, self.written + written

    def group(self) -> Group:
        triggers = [compaction.trigger for compaction in self.compactions]
        return Group(
            sessions=len(self.sessions),
            compactions=len(triggers),
            auto=triggers.count("auto"),
            manual=triggers.count("manual"),
            median_tokens=_median(compaction.tokens for compaction in self.compactions),
            median_percent=_median(compaction.percent for compaction in self.compactions),
            input_tokens=self.read or None,
            output_tokens=self.written or None,
        )


def report(reader: Reader, filters: Filters) -> Report:
    """Sum the compactions that match, whether or not a hook saw them, and their sessions."""
    sums: dict[str, defaultdict[str, _Sums]] = {
        name: defaultdict(_Sums) for name in ("total", "trigger", "project", "user", "week")
    }
    counted = []
    by_compaction = filters.trigger is not None or filters.min_usage is not None
    candidates = replace(filters, trigger=None, until=None, min_usage=None)
    for snapshot, tally in tallying.tallies(reader, candidates):
        compactions = [each for each in tally.compactions if _matches(each, snapshot, filters)]
        days = {day: used for day, used in tally.tokens_by_day.items() if _in_period(day, filters)}
        if not compactions and (by_compaction or (filters.until and not days)):
            continue
        counted.append(tally)
        session = snapshot.ref.partition("@")[0]
        project, user = sums["project"][snapshot.project or "unknown"], sums["user"][snapshot.user]
        for each in (sums["total"][""], project, user):
            each.add(session, compactions, days.values())
        for compaction in compactions:
            sums["trigger"][compaction.trigger or "unknown"].add(session, [compaction], [])
            sums["week"][_week(compaction.time)].add(session, [compaction], [])
        for day, used in days.items():
            sums["week"][_week(day)].add(session, [], [used])
    total = Total(
        **msgspec.structs.asdict(sums.pop("total")[""].group()),
        snapshots=sum(tally.snapshots for tally in counted),
        bytes_saved=sum(tally.bytes_saved for tally in counted),
        bytes_stored=sum(tally.bytes_stored for tally in counted),
    )
    return Report(total, *({name: by[name].group() for name in sorted(by)} for by in sums.values()))


def _matches(compaction: Compaction, snapshot: Snapshot, filters: Filters) -> bool:
    facts = {"trigger": compaction.trigger, "usage_percent": compaction.percent}
    return filters.match(msgspec.structs.replace(snapshot, created=compaction.time, **facts))


def _week(timestamp: str) -> str:
    if not tallying.valid_time(timestamp):
        return "unknown"
    year, week, _ = datetime.fromisoformat(timestamp).isocalendar()
    return f"{year}-W{week:02}"


def _in_period(day: str, filters: Filters) -> bool:
    since, until = (
        moment and moment.astimezone(UTC).date().isoformat()
        for moment in (filters.since, filters.until)
    )
    return (not since or day >= since) and (not until or day <= until)


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None

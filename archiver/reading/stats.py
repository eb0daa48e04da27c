"""Context pressure: how often sessions compact, how full they are then, and what keeping costs."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from statistics import median

import msgspec

from archiver.reading import tallying
from archiver.reading.listing import Filters
from archiver.reading.reader import Reader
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
    """Sum the sessions that have a matching snapshot, counting only what matches within them."""
    sums: dict[str, defaultdict[str, _Sums]] = {
        name: defaultdict(_Sums) for name in ("total", "trigger", "project", "user", "week")
    }
    tallies = tallying.tallies(reader, filters)
    for snapshot, tally in tallies:
        name = snapshot.ref.partition("@")[0]
        own = [
            sums["total"][""],
            sums["project"][snapshot.project or "unknown"],
            sums["user"][snapshot.user],
        ]
        for each in own:
            each.sessions.add(name)
        for compaction in tally.compactions:
            facts = {
                "created": compaction.time,
                "trigger": compaction.trigger,
                "usage_percent": compaction.percent,
            }
            if filters.match(msgspec.structs.replace(snapshot, **facts)):
                week, trigger = (
                    sums["week"][_week(compaction.time)],
                    sums["trigger"][compaction.trigger or "unknown"],
                )
                for each in (*own, week, trigger):
                    each.sessions.add(name)
                    each.compactions.append(compaction)
        for day, (read, written) in tally.tokens_by_day.items():
            if _in_period(day, filters):
                for each in (*own, sums["week"][_week(day)]):
                    each.sessions.add(name)
                    each.read, each.written = each.read + read, each.written + written
    total = Total(
        **msgspec.structs.asdict(sums.pop("total")[""].group()),
        snapshots=sum(tally.snapshots for _, tally in tallies),
        bytes_saved=sum(tally.bytes_saved for _, tally in tallies),
        bytes_stored=sum(tally.bytes_stored for _, tally in tallies),
    )
    return Report(total, *({name: by[name].group() for name in sorted(by)} for by in sums.values()))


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

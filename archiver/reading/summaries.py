"""One row for each session, from every archive that has some of it."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from archiver.format import keys
from archiver.reading import listing
from archiver.reading.archives import Archives
from archiver.reading.index import updating
from archiver.reading.index.database import Database
from archiver.reading.index.records import IndexedSession
from archiver.reading.listing import Filters
from archiver.reading.sharing import Sharing
from archiver.reading.tallying import Tally


class SessionSummary(msgspec.Struct, frozen=True, kw_only=True):
    """A session as `archiver sessions` shows it. Its times are None if nothing was said."""

    ref: str
    session_id: str
    user: str
    agent: str
    title: str | None
    project: str | None
    git_branch: str | None
    started: str | None
    last_active: str | None
    prompts: int
    compactions: int
    size: int


class SessionCopy(NamedTuple):
    """A session as one archive has it. Its tally is empty unless that was asked for."""

    session: IndexedSession
    tally: Tally


def gather(archives: Archives, filters: Filters, *, with_tallies: bool) -> list[list[SessionCopy]]:
    """Return each matching session's copies, but for those that add nothing to an earlier one."""

    def ask(index: Database) -> list[SessionCopy]:
        found = []
        for session in index.sessions():
            if filters.match_session(
                session.user, session.overview.agent, session.overview.project
            ):
                needs_tally = with_tallies or filters.has_period
                tally = index.tally(session.number) if needs_tally else _NO_TALLY
                if not filters.has_period or _is_active(session, tally, filters.in_period):
                    found.append(SessionCopy(session, tally))
        return found

    groups: dict[tuple[str, str], list[SessionCopy]] = {}
    owners = listing.Owners()
    for answer in updating.consult(archives, filters, None, ask):
        for copy in answer:
            session = copy.session
            owner = owners.of(
                session.user, session.name, (s.id for s in session.overview.snapshots)
            )
            group = groups.setdefault((owner, session.name), [])
            if not any(_holds(other.session, session) for other in group):
                group.append(copy)
    archives.require_an_answer(groups)
    return list(groups.values())


_NO_TALLY = Tally()


def _is_active(session: IndexedSession, tally: Tally, in_period: Callable[[int], bool]) -> bool:
    return in_period(session.overview.last_ns) or any(map(in_period, tally.times()))


def _holds(one: IndexedSession, other: IndexedSession) -> bool:
    return one.runs >= other.runs and one.overview.last_ns >= other.overview.last_ns


def most_recent(group: list[SessionCopy]) -> IndexedSession:
    return max((copy.session for copy in group), key=lambda session: session.overview.last_ns)


def of_sessions(
    archives: Archives, filters: Filters, limit: int, sharing: Sharing | None
) -> list[SessionSummary]:
    found = map(most_recent, gather(archives, filters, with_tallies=False))
    wanted = [session for session in found if _was_under_pressure(session, filters)]
    wanted.sort(
        key=lambda each: (each.overview.last_ns, each.overview.snapshots[-1].id), reverse=True
    )
    return [_summary(session, sharing) for session in wanted[: limit or None]]


def _was_under_pressure(session: IndexedSession, filters: Filters) -> bool:
    moments = [(each.trigger, each.usage_percent) for each in session.overview.snapshots]
    moments += [(each.trigger, each.percent) for each in session.overview.compactions]
    return any(filters.match_pressure(*moment) for moment in moments)


def _summary(session: IndexedSession, sharing: Sharing | None) -> SessionSummary:
    overview, title = session.overview, session.overview.title
    if sharing and title:
        title = sharing.mask_for(session.stored)(title)
    return SessionSummary(
        ref=session.ref,
        session_id=overview.session_id,
        user=overview.user,
        agent=overview.agent,
        title=title,
        project=overview.project,
        git_branch=overview.git_branch,
        started=keys.timestamp_at(overview.first_ns) if overview.first_ns else None,
        last_active=keys.timestamp_at(overview.last_ns) if overview.last_ns else None,
        prompts=overview.prompts,
        compactions=len(overview.compactions),
        size=overview.bytes_saved,
    )

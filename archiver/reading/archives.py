"""Several archives as one: asking them side by side, and finding the session that a REF names."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Self

from archiver.errors import ArchiverError, Damaged, NotFound, StorageError, describe
from archiver.format.archive import Archive
from archiver.format.encryption import KeyNeeded
from archiver.format.stored_session import StoredSession
from archiver.reading import latest, listing, titles
from archiver.reading.listing import Filters, Listed
from archiver.reading.refs import LATEST, Ref
from archiver.reading.session import Location, Session
from archiver.system.text import count
from archiver.system.threads import NETWORK_WORKERS, Background, in_order

PATIENCE_SECONDS = 4.0
"""How long a destination may take to say if it has more of a session that is already here."""


class Archives:
    """The archives that a command or a program has opened, the local store first."""

    def __init__(self, archives: list[Archive], warn: Callable[[str], object]) -> None:
        self.archives = archives
        self.warn = warn
        self.failures: dict[str, Exception] = {}
        """By name, the archives that the last call could not read. It gave the others' answers."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for archive in self.archives:
            if archive.name not in self.failures:  # closing it could hang as well
                archive.storage.close()

    def forget_failures(self) -> None:
        """Have the next call try each archive again, on a new connection."""
        for archive in self.archives:
            if self.failures.pop(archive.name, None):
                Background(archive.storage.close).ends_within(0.1)

    def tell_of_copy(self, session: Session, *, whole_history: bool) -> None:
        """Say if the copy that is given is masked, or is one of several that have diverged."""
        if session.divergence:
            self.warn(session.divergence)
        for stored, manifest in reversed(session.snapshots if whole_history else [session.newest]):
            if manifest.masked:
                secrets = count(manifest.masked, "secret")
                self.warn(f"this is the copy in {stored.archive.name}, with {secrets} masked")
                return

    def warn_of(self, error: Exception) -> None:
        self.warn(describe(error))

    def listed(self, filters: Filters, session: str | None, limit: int) -> list[Listed]:
        if session:
            named = self.session(session)
            named.on_damage = self.warn_of
            every = (Listed.of(stored, manifest) for stored, manifest in named.snapshots)
            found = [item for item in every if filters.match(item.entry.snapshot)]
        else:
            logs = self.each(lambda archive: listing.newest(archive, filters, limit, self.warn))
            found = [item for group in listing.by_session(logs) for item in group]
            self.require_an_answer(found)
        return sorted(found, key=lambda item: item.entry.id, reverse=True)[: limit or None]

    def every_session(self, filters: Filters) -> list[Session]:
        """Return each session that has a matching snapshot, with all its snapshots."""
        logs = self.each(lambda archive: listing.newest(archive, filters, 0, self.warn))
        groups = listing.by_session(logs)
        stored_sessions = (list(dict.fromkeys(item.stored for item in group)) for group in groups)
        return list(in_order(self._gathered, stored_sessions, NETWORK_WORKERS))

    def _gathered(self, stored_sessions: list[StoredSession]) -> Session:
        return Session.of(stored_sessions, self.warn_of)

    def titles(self, listed: list[Listed]) -> list[str | None]:
        locked: dict[str, KeyNeeded] = {}

        def title(item: Listed) -> str | None:
            try:
                return item.manifest().title
            except KeyNeeded as error:
                locked[item.archive.name] = error
            except Damaged as error:
                self.warn_of(error)
            return None

        local = all(item.archive.is_local for item in listed)
        found = list(map(title, listed) if local else in_order(title, listed, NETWORK_WORKERS))
        for error in locked.values():
            self.warn_of(error)
        return found

    def session(self, text: str, within: Filters | None = None) -> Session:
        """Return the session that a REF names, ending with the snapshot that it names.

        A session whose project, user or agent is not `within` the filters counts as absent.
        """
        ref, within = Ref.parse(text), within or Filters()
        if ref.session == LATEST and not ref.id:
            ref = Ref.parse(self._latest(replace(within, user=ref.user or within.user)))
        matches = self._matching(ref, within)
        if not matches and not ref.is_an_id:
            matches = self._with_title(ref.text, within)
        if len(matches) > 1:
            raise ref.ambiguous(matches)
        if not matches:
            self.require_an_answer(matches)
            where = " or ".join(archive.name for archive in self.archives)
            raise NotFound(
                f"no snapshot matches {text!r} in {where}; `archiver sessions` shows what there is"
            )
        [session] = matches.values()
        return session

    def _with_title(self, title: str, within: Filters) -> dict[str, Session]:
        matches: dict[str, Session] = {}
        for ref in chain(*self.each(lambda archive: titles.sessions_named(archive, title))):
            matches |= self._matching(Ref.parse(ref), within)
        return matches

    def _matching(self, ref: Ref, within: Filters) -> dict[str, Session]:
        sessions = self._candidates(ref)
        if within:
            sessions = [each for each in sessions if within.match(each.newest.manifest.snapshot)]
        sessions = [each for each in sessions if ref.is_exactly(each.name)] or sessions
        if not ref.id:
            return {session.ref: session for session in sessions}
        return {
            f"{session.ref}@{snapshot_id}": session.through(snapshot_id, exactly=True)
            for session in sessions
            for snapshot_id in session.locations
            if snapshot_id.lower().startswith(ref.id.lower())
        }

    def _candidates(self, ref: Ref) -> list[Session]:
        search = partial(_sessions_in, ref)
        found = list(chain(*self.each(search, among=lambda archive: archive.is_local)))
        if not any(ref.id in manifests for _, manifests in found):  # a whole id needs no more
            patience = PATIENCE_SECONDS if found else None
            found += chain(*self.each(search, lambda archive: not archive.is_local, patience))
        sessions: dict[tuple[str, str], dict[str, Location]] = {}
        owners = listing.Owners()
        for stored, manifests in found:
            user = owners.of(stored.user, stored.name, manifests)
            locations = sessions.setdefault((user, stored.name), {})
            for snapshot_id, manifest_keys in manifests.items():
                locations.setdefault(snapshot_id, Location(stored, manifest_keys))
        return [Session(user, name, locations) for (user, name), locations in sessions.items()]

    def _latest(self, filters: Filters) -> str:
        def newest_in(archive: Archive) -> tuple[str, str]:
            return latest.in_archive(archive, filters, self.warn)

        _, ref = max(self.each(newest_in), default=("", ""), key=lambda found: found[0])
        self.require_an_answer(ref)
        if not ref:
            raise NotFound("nothing is archived yet; `archiver save` saves this machine's sessions")
        return ref

    def each[T](
        self,
        ask: Callable[[Archive], T],
        among: Callable[[Archive], bool] = lambda archive: True,
        patience: float | None = None,
    ) -> list[T]:
        """Ask the archives side by side, and return the answers of those that give one."""
        archives = [a for a in self.archives if among(a) and a.name not in self.failures]
        calls = [Background(partial(ask, archive)) for archive in archives]
        deadline = time.monotonic() + (patience or 0)
        answers = []
        for archive, call in zip(archives, calls, strict=True):
            try:
                if patience and not call.ends_within(max(deadline - time.monotonic(), 0)):
                    raise StorageError(f"{archive.name}: no answer in {patience:.0f} s")
                answers.append(call.result())
            except (ArchiverError, OSError) as error:
                self.failures[archive.name] = error
                if len(self.archives) == 1:
                    raise
                self.warn(f"left out: {describe(error)}")
        return answers

    def require_an_answer(self, found: object) -> None:
        """Never let an archive that could not be read pass for an empty one."""
        if not found and self.failures:
            raise StorageError(
                f"nothing was found, but {' and '.join(self.failures)} could not be read"
            )


def _sessions_in(ref: Ref, archive: Archive) -> list[tuple[StoredSession, dict[str, list[str]]]]:
    """Return the sessions that a REF could mean, each with its manifests' keys by snapshot id."""
    candidates = ref.sessions_in(archive)
    listings = zip(candidates, archive.map(StoredSession.manifests, candidates), strict=True)
    return [(stored, manifests) for stored, manifests in listings if manifests]

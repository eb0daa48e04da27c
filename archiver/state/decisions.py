"""What the user did that leaves no trace in a session's rows, such as deleting it.

Nothing here can be worked out again, so it is synced, and kept apart from the caches in `state/`.
"""

import os

from archiver.format import keys
from archiver.state import home
from archiver.system import disk
from archiver.system.span import Span

_SESSIONS = ("decisions", "sessions")
_REDACTED = ("decisions", "redacted")
_MACHINE = ("decisions", "machine")
_PLACES = ("decisions", "places")


class Decisions:
    """What was decided about one session. A place is a destination's URL, as a hash."""

    def __init__(self, session: str) -> None:
        record = home.load(*_SESSIONS, session)
        self.session = session
        self.is_deleted = home.field(record, "is_deleted", False)
        # Where a hook or a row was when it kept the session from being saved.
        self.excluded_in: list[str] = home.field(record, "excluded_in", [])
        # The places that it was deleted from.
        self.deleted_from: list[str] = home.field(record, "deleted_from", [])
        # By place, the id of the newest snapshot that was pruned there.
        self.pruned_through: dict[str, str] = home.field(record, "pruned_through", {})
        # Which file got this name, where the name is no UUID and another file could share it.
        self.identity: list[str] = home.field(record, "identity", [])

        # Fingerprints of the environment's secrets that its rows hold.
        self.secrets: list[str] = home.field(record, "secrets", [])
        # Fingerprints of what someone else redacted from it at a destination.
        self.redacted: list[str] = home.field(record, "redacted", [])

        # The restored transcript's size and a hash of its end, until the user adds to it.
        self.restored_size = home.field(record, "restored_size", 0)
        self.restored_end = home.field(record, "restored_end", "")
        self.restored_to = home.field(record, "restored_to", "")
        # The project folders of snapshots that were removed, or that it was restored from.
        self.earlier_projects: list[str] = home.field(record, "earlier_projects", [])
        # By place, the project folders of the rows that were restored from there.
        self.came_from: dict[str, list[str]] = home.field(record, "came_from", {})

    def mark_removed(self, projects: set[str], *, deleted: bool) -> None:
        """Record that the session was pruned or deleted from the local store."""
        self._change(
            is_deleted=deleted or self.is_deleted,
            earlier_projects=sorted(projects.union(self.earlier_projects)),
        )

    def mark_saved(self) -> None:
        """Record that the session has a new snapshot, so it is no longer deleted or untouched."""
        if self.is_deleted or self.restored_size:
            self._change(is_deleted=False, restored_size=0)

    def mark_copied_back(self) -> None:
        if self.is_deleted:
            self._change(is_deleted=False)

    def mark_excluded(self, folder: str) -> None:
        if folder not in self.excluded_in:
            self._change(excluded_in=[*self.excluded_in, folder])

    def mark_deleted_from(self, place: str) -> None:
        if place not in self.deleted_from:
            self._change(deleted_from=[*self.deleted_from, place])

    def mark_pruned_from(self, place: str, snapshot_id: str) -> None:
        if snapshot_id > self.pruned_through.get(place, ""):
            self._change(pruned_through=self.pruned_through | {place: snapshot_id})

    def allow_again(self, place: str) -> None:
        """Undo a deletion or a pruning at one place."""
        self._change(
            deleted_from=[other for other in self.deleted_from if other != place],
            pruned_through=self.pruned_through | {place: ""},
        )

    def mark_secrets(self, found: set[str]) -> None:
        if not found.issubset(self.secrets):
            self._change(secrets=sorted(found.union(self.secrets)))

    def mark_redacted(self, found: set[str]) -> None:
        if not found.issubset(self.redacted):
            self._change(redacted=sorted(found.union(self.redacted)))

    def mark_identity(self, identity: list[str]) -> None:
        self._change(identity=identity)

    def mark_restoring(
        self, project: str, earlier_projects: list[str], came_from: dict[str, list[str]]
    ) -> None:
        earlier_projects = sorted({*earlier_projects, *self.earlier_projects})
        self._change(restored_to=project, earlier_projects=earlier_projects, came_from=came_from)

    def mark_restored(self, size: int, end: str) -> None:
        self._change(restored_size=size, restored_end=end)

    def _change(self, **values: object) -> None:
        """Save these fields, and keep what another process has since done to the others."""
        with home.lock("decisions"):
            home.save(home.load(*_SESSIONS, self.session) | values, *_SESSIONS, self.session)
        vars(self).update(values)


def hash_of_end(transcript: Span) -> str:
    return keys.digest(transcript.last(4096).blocks())


def every() -> list[Decisions]:
    return [Decisions(session) for session in disk.names_in(home.path(*_SESSIONS))]


def redacted() -> list[str]:
    """Return the fingerprints of the secrets that the user has redacted, from any session."""
    found: list[str] = home.field(home.load(*_REDACTED), "secrets", [])
    return found


def mark_redacted(secrets: set[str]) -> None:
    with home.lock("decisions"):
        home.save({"secrets": sorted(secrets.union(redacted()))}, *_REDACTED)


def is_set_up(place: str) -> bool:
    """Tell whether a place has been written to, so that its absence now is a fault."""
    return os.path.exists(home.path(*_PLACES, place))


def mark_set_up(place: str, modules: list[str]) -> None:
    """`modules` are those that its storage needed."""
    if not is_set_up(place) or modules_needed(place) != modules:
        home.save({"modules": modules}, *_PLACES, place)


def modules_needed(place: str) -> list[str]:
    found: list[str] = home.field(home.load(*_PLACES, place), "modules", [])
    return found


def machine_id() -> str:
    """Return what tells this machine from another, even one cloned from the same image."""
    with home.lock("decisions"):
        if not (found := home.field(home.load(*_MACHINE), "id", "")):
            found = os.urandom(8).hex()
            home.save({"id": found}, *_MACHINE)
    return found


def forget_place(place: str) -> None:
    disk.remove(home.path(*_PLACES, place))

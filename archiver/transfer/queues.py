"""What each destination is owed: a file for each snapshot, until it has arrived.

A queue is only a list of work. Whether a snapshot may go is decided again when it is sent.
"""

from archiver.state import home, problems
from archiver.system import disk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container


class Addressee:
    """Whom a queue is for. It outlives the destination's entry in the settings."""

    def __init__(self, record: dict[str, object]) -> None:
        self.name = home.field(record, "name", "")
        self.place = home.field(record, "place", "")
        # When it was added, as known when the queue was first used. Lost state cannot move this.
        self.since = home.field(record, "since", 0)
        # Only for ARCHIVER_URL, which no setting holds: its URL, and its pinned options.
        self.url = home.field(record, "url", "")
        self.options: dict[str, str] = home.field(record, "options", {})


class Owed:
    """One queued snapshot."""

    def __init__(self, record: dict[str, object]) -> None:
        # The name that it goes under, if not the one that the settings then give.
        self.user = home.field(record, "user", "")
        # What the user asked for, as a `permission.Request`. Empty if they asked for nothing.
        self.request = home.field(record, "request", "")
        # True for a checkpoint that the worker may keep until the session's next upload is due.
        self.may_wait = home.field(record, "may_wait", False)


class Queue:
    """One destination's queue."""

    def __init__(self, destination_id: str) -> None:
        self.id = destination_id
        self.topic = f"destination-{destination_id}"
        self._folder = ("queue", destination_id)

    def add(
        self,
        session: str,
        snapshot_id: str,
        user: str | None,
        request: str = "",
        *,
        may_wait: bool = False,
        durable: bool = True,
    ) -> None:
        request = request or self.entry(session, snapshot_id).request
        record = {"user": user, "request": request, "may_wait": may_wait}
        home.save(record, *self._folder, "owed", f"{session}~{snapshot_id}", durable=durable)

    def owed(self) -> dict[str, list[str]]:
        """Return snapshot ids by session, oldest first."""
        by_session: dict[str, list[str]] = {}
        for name in disk.names_in(home.path(*self._folder, "owed")):
            session, _, snapshot_id = name.partition("~")
            by_session.setdefault(session, []).append(snapshot_id)
        return by_session

    def owed_of(self, session: str) -> list[str]:
        return self.owed().get(session, [])

    def count(self) -> int:
        return sum(map(len, self.owed().values()))

    def entry(self, session: str, snapshot_id: str) -> Owed:
        return Owed(home.load(*self._folder, "owed", f"{session}~{snapshot_id}"))

    def remove(self, session: str, snapshot_id: str) -> None:
        disk.remove(home.path(*self._folder, "owed", f"{session}~{snapshot_id}"))

    def remove_session(self, session: str) -> None:
        for snapshot_id in self.owed_of(session):
            self.remove(session, snapshot_id)

    def take_over(self, other: Queue) -> None:
        for session, snapshot_ids in other.owed().items():
            for snapshot_id in snapshot_ids:
                entry = other.entry(session, snapshot_id)
                # It was new for the old destination, and would be too old for this one.
                self.add(session, snapshot_id, entry.user, entry.request or "history")
        other.discard()

    def addressee(self) -> Addressee:
        return Addressee(home.load(*self._folder, "addressee"))

    def address_to(self, **fields: object) -> None:
        """Record whom the queue is for, by the names of `Addressee`'s fields."""
        known = home.load(*self._folder, "addressee")
        if "since" in known:
            fields.pop("since", None)
        if known | fields != known:
            home.save(known | fields, *self._folder, "addressee")

    def is_stranded(self, configured_ids: Container[str]) -> bool:
        """Tell whether the settings no longer have the destination that this is for."""
        return self.id not in configured_ids and not self.addressee().url

    def lock(self, purpose: str = "push", *, wait: bool = True) -> disk.Lock:
        return home.lock(f"{purpose}-{self.id}", wait=wait)

    def discard(self) -> None:
        """Forget the destination: its queue, what was sent there, and its failures."""
        import shutil

        for folder in (self._folder, ("state", "receipts", self.id)):
            shutil.rmtree(home.path(*folder), ignore_errors=True)
        problems.clear(self.topic)


def every() -> list[Queue]:
    return [Queue(name) for name in disk.names_in(home.path("queue"))]


def owed_sessions() -> set[str]:
    return {session for queue in every() for session in queue.owed()}


def to_place(place: str) -> list[Queue]:
    return [queue for queue in every() if queue.addressee().place == place]

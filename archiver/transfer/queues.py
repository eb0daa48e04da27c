"""What each destination is owed: a file for each snapshot, until it has arrived."""

from __future__ import annotations

from archiver.state import home, problems
from archiver.system import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Queue:
    def __init__(self, destination_id: str) -> None:
        self.id = destination_id
        self.topic = f"destination-{destination_id}"
        self._folder = ("state", "destinations", destination_id)

    def owe(
        self, session: str, snapshot_id: str, user: str | None, *, durable: bool = True
    ) -> None:
        """Queue a snapshot, to go under `user` or else under whoever the settings then name."""
        home.save(
            {"user": user}, *self._folder, "owed", f"{session}~{snapshot_id}", durable=durable
        )

    def owed(self) -> dict[str, list[str]]:
        """Return snapshot ids by session, oldest first."""
        by_session: dict[str, list[str]] = {}
        for name in posix.names_in(home.path(*self._folder, "owed")):
            session, _, snapshot_id = name.partition("~")
            by_session.setdefault(session, []).append(snapshot_id)
        return by_session

    def count(self) -> int:
        return sum(map(len, self.owed().values()))

    def user_for(self, session: str, snapshot_id: str) -> str | None:
        return home.load(*self._folder, "owed", f"{session}~{snapshot_id}").get("user")

    def settle(self, session: str, snapshot_id: str) -> None:
        posix.remove(home.path(*self._folder, "owed", f"{session}~{snapshot_id}"))

    def receipt(self, session: str) -> dict[str, Any]:
        """Return this machine's record of what it has sent of a session."""
        return home.load(*self._folder, "sent", session)

    def save_receipt(self, session: str, receipt: dict[str, Any]) -> None:
        home.save(receipt, *self._folder, "sent", session, durable=False)

    def address(self) -> dict[str, Any]:
        """Return the URL and pinned options of a destination that ARCHIVER_URL named."""
        return home.load(*self._folder, "address")

    def save_address(self, url: str, options: dict[str, str]) -> None:
        home.save({"url": url, "options": options}, *self._folder, "address")

    def lock(self, purpose: str = "push", *, wait: bool = True) -> posix.Lock:
        return posix.Lock(home.path(*self._folder, purpose + ".lock"), wait=wait)

    def discard(self) -> None:
        import shutil

        shutil.rmtree(home.path(*self._folder), ignore_errors=True)
        problems.clear(self.topic)


def every() -> list[Queue]:
    return [Queue(name) for name in posix.names_in(home.path("state", "destinations"))]

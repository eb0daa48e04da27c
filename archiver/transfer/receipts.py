"""What this machine last sent of a session. It spares work, and never proves what is there."""

import msgspec

from archiver.format.manifest import Segment
from archiver.state import home
from archiver.system import posix

FOLDER = ("state", "receipts")


class Sent(msgspec.Struct, array_like=True):
    """A local segment as it went to a destination, and how many secrets were masked in it."""

    segment: Segment
    masked: int


class Receipt(msgspec.Struct):
    """One session at one destination. It holds only for this user's name and these rules."""

    user: str = ""
    masker: str = ""
    segments: dict[str, Sent] = {}
    snapshots: list[str] = []
    """Those that name no other segments than the ones above."""
    newest: str = ""

    @classmethod
    def load(cls, destination_id: str, session: str) -> "Receipt":
        try:
            return msgspec.convert(home.load(*FOLDER, destination_id, session), cls)
        except msgspec.ValidationError:
            return cls()

    def save(self, destination_id: str, session: str) -> None:
        home.save(msgspec.to_builtins(self), *FOLDER, destination_id, session, durable=False)


def forget(destination_id: str, session: str) -> None:
    posix.remove(home.path(*FOLDER, destination_id, session))

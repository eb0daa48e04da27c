"""What this machine last sent of a session. It spares work, and never proves what is there."""

import time

import msgspec

from archiver.format import checkpoints
from archiver.format.manifest import Manifest, Segment
from archiver.state import home
from archiver.system import disk
from archiver.transfer.masking.findings import Findings
from archiver.transfer.masking.fingerprints import Fingerprint

FOLDER = ("state", "receipts")


class Sent(msgspec.Struct, array_like=True):
    """A local segment as it went to a destination, and how many secrets were masked in it."""

    segment: Segment
    masked: int
    masking: str = ""
    """Which rules and known values were applied."""


class Receipt(msgspec.Struct):
    """One session at one destination, under one user's name."""

    user: str = ""
    segments: dict[str, Sent] = {}
    snapshots: list[str] = []
    """Those that name no other segments than the ones above, and were masked as `masking` says."""
    newest: str = ""
    sent_at: int = 0
    sizes: dict[str, int] = {}
    """How much of each file was last sent."""
    masker: str = ""
    """Which rules gave the findings and the known values below."""
    findings: dict[str, Findings] = {}
    known: list[Fingerprint] = []
    masking: str = ""
    is_exposed: bool = False
    """True if something was sent in clear that would now be masked."""

    def start_afresh(self, user: str) -> None:
        for name, value in msgspec.structs.asdict(Receipt(user)).items():
            setattr(self, name, value)

    def record(self, manifest: Manifest, *, is_as_sent: bool) -> None:
        if is_as_sent:
            self.snapshots = checkpoints.unheld([*self.snapshots, manifest.id])
            self.sent_at = time.time_ns()
        if manifest.id >= self.newest:
            self.newest = manifest.id
            self.sizes = {file.path: file.size for file in manifest.files}

    @classmethod
    def load(cls, destination_id: str, session: str) -> Receipt:
        try:
            return msgspec.convert(home.load(*FOLDER, destination_id, session), cls)
        except msgspec.ValidationError:
            return cls()

    def save(self, destination_id: str, session: str) -> None:
        home.save(msgspec.to_builtins(self), *FOLDER, destination_id, session, durable=False)


def forget(destination_id: str, session: str) -> None:
    disk.remove(home.path(*FOLDER, destination_id, session))

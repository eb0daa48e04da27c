"""Asking the destinations whether a local session could be got back from them."""

from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from archiver.errors import ArchiverError, Damaged, describe
from archiver.format import checkpoints, keys
from archiver.format.encryption import KeyNeeded
from archiver.format.manifest import Manifest
from archiver.format.stored_session import StoredSession
from archiver.settings.policy import Policy
from archiver.system import progress
from archiver.system.text import count
from archiver.system.threads import CPU_WORKERS, in_order
from archiver.transfer import destinations
from archiver.transfer.destinations import Destination
from archiver.transfer.receipts import Receipt


class Safety(IntEnum):
    """What would remain without the local copy, from worst to best."""

    NOTHING = 0
    PART = 1
    UNKNOWN = 2
    MASKED = 3
    EXACT = 4


class Answer(NamedTuple):
    """What would remain of a session, and the words for that."""

    safety: Safety
    text: str


ONLY_COPY = Answer(Safety.NOTHING, "the only copy")


class Witness:
    """One destination, which is asked by reading each snapshot back from it."""

    def __init__(self, destination: Destination, policy: Policy) -> None:
        self._destination, self._user = destination, keys.name_of(policy.user)
        self._storage = destination.storage()
        self._archive = destination.open(self._storage)
        self.failure: str | None = None
        """Why it cannot be asked. After one failure it is not asked again."""
        if destination.settings.write_only:
            self.failure = f"{destination.name}: your credentials may only put objects there"

    def close(self) -> None:
        self._storage.close()

    def ask(self, local: StoredSession, snapshot_ids: list[str]) -> Answer:
        name = self._destination.name
        if not self.failure:
            try:
                return self._read_back(local, snapshot_ids)
            except KeyNeeded:
                return Answer(Safety.UNKNOWN, f"cannot confirm: no key here opens it in {name}")
            except (ArchiverError, OSError) as error:
                self.failure = describe(error)
        return Answer(Safety.UNKNOWN, f"cannot confirm: {name} cannot be read")

    def _read_back(self, local: StoredSession, snapshot_ids: list[str]) -> Answer:
        if not self._storage.is_durable:
            return ONLY_COPY
        snapshot_ids = checkpoints.unheld(snapshot_ids)
        whole: dict[str, Manifest] = {}
        users = {local.user, self._user, Receipt.load(self._destination.id, local.name).user}
        for user in filter(None, users):
            remote, checked = self._archive.session(user, local.name), set[str]()
            for snapshot_id, manifest_keys in remote.manifests().items():
                if snapshot_id in snapshot_ids and snapshot_id not in whole:
                    with suppress(Damaged):
                        whole[snapshot_id] = _read_whole(remote, manifest_keys, checked)
        name = self._destination.name
        if not whole:
            return ONLY_COPY
        if len(whole) < len(snapshot_ids):
            missing = count(len(snapshot_ids) - len(whole), "snapshot")
            return Answer(Safety.PART, f"the only copy of {missing}; {name} has the rest")
        if any(manifest.masked for manifest in whole.values()):
            return Answer(Safety.MASKED, f"only a masked copy would remain, in {name}")
        return Answer(Safety.EXACT, f"uploaded to {name}")


def _read_whole(remote: StoredSession, manifest_keys: list[str], checked: set[str]) -> Manifest:
    manifest = remote.read_any(manifest_keys)
    fresh = {segment.key: segment for segment in manifest.segments if segment.key not in checked}
    for _ in in_order(remote.read, fresh.values(), CPU_WORKERS, lambda segment: 2 * segment.size):
        continue
    checked.update(fresh)
    return manifest


def ask_everywhere(
    sessions: dict[StoredSession, list[str]], warn: Callable[[str], object]
) -> list[Answer]:
    """Return the best that any destination says of each session, given with its snapshots' ids."""
    policy = Policy()
    if policy.error:
        warn(policy.error)
        return [Answer(Safety.UNKNOWN, "cannot confirm: the settings are broken")] * len(sessions)
    witnesses = [Witness(destination, policy) for destination in destinations.in_force(policy)]

    def best_answer(local: StoredSession) -> Answer:
        best = ONLY_COPY
        for witness in witnesses:
            if best.safety < Safety.EXACT:
                best = max(best, witness.ask(local, sessions[local]), key=lambda a: a.safety)
        return best

    with progress.bar("asking destinations", len(sessions), " sessions") as advance:
        answers = []
        for answer in in_order(best_answer, sessions, CPU_WORKERS):
            answers.append(answer)
            advance(1)
    for witness in witnesses:
        witness.close()
        if witness.failure:
            warn(witness.failure)
    return answers

"""Removing the local checkpoints that a later snapshot holds, with the segments only they use."""

from collections.abc import Iterable

from archiver.capture import spool
from archiver.format import checkpoints, keys, log
from archiver.format.manifest import Manifest
from archiver.format.stored_session import StoredSession
from archiver.state import sessions, store
from archiver.transfer import queues


def tidy(session: str) -> None:
    """If a hook or a reader is in the way, leave it to the next snapshot or sweep."""
    with spool.removal_lock(removing=True, wait=False) as is_free, sessions.lock(session):
        state = store.state_of(session)
        # A ticket with bytes in it may build on any segment.
        if not (is_free and all(map(spool.is_turn, spool.waiting(session)))):
            return
        if _remove_held(store.session_of(state)) and state.has_leftovers:
            state.has_leftovers = False
            state.save()


def _remove_held(stored: StoredSession) -> bool:
    """Tell whether none is left. One that a destination is still owed stays."""
    ids = list(stored.manifests())
    held = set(ids).difference(checkpoints.unheld(ids))
    owed = {each for queue in queues.every() for each in queue.owed_of(stored.name)}
    if not held - owed:
        return not held
    manifests = {manifest.id: manifest for manifest in stored.sound_manifests()}
    going = [
        manifests[each]
        for each in sorted(held - owed)
        if each in manifests and checkpoints.holder_of(each, ids) in manifests
    ]
    for manifest in going:
        stored.archive.storage.delete(log.key_of(manifest.snapshot))
        stored.delete(keys.manifest_key(manifest.id))
        del manifests[manifest.id]
    # A damaged manifest may be repaired, and may then need any of them.
    if len(manifests) + len(going) == len(ids):
        for key in _segments_of(going) - _segments_of(manifests.values()):
            stored.delete(key)
    return not held & owed


def _segments_of(manifests: Iterable[Manifest]) -> set[str]:
    return {segment.key for manifest in manifests for segment in manifest.segments}

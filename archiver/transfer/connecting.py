"""Adding a destination: pinning where it is, and trying what this identity may do there."""

import os
from collections.abc import Callable
from contextlib import closing, suppress

from archiver.errors import AccessDenied, ArchiverError, StorageError
from archiver.format import keys
from archiver.plugin_host.guard import GuardedStorage
from archiver.settings import config, schema
from archiver.settings.schema import DestinationSettings
from archiver.state import problems
from archiver.system.text import without_credentials
from archiver.transfer.queues import Queue


def connect(name: str, destination: DestinationSettings, warn: Callable[[str], object]) -> None:
    """Try a destination, then put it in the settings. A refusal leaves them as they were."""
    policy = config.valid_policy()
    schema.check_destination(name, destination)
    with closing(GuardedStorage(name, destination)) as storage:
        destination.options = destination.options | dict(storage.pinned_options())
    with closing(GuardedStorage(name, destination)) as storage:
        try:
            destination.write_only = not _may_list(storage, keys.name_of(policy.user))
        except AccessDenied as error:
            raise ArchiverError(
                f"{error}; {without_credentials(destination.url)} was not added"
            ) from None
        except StorageError as error:
            warn(f"{error}; it is added all the same, and uploads wait until it answers")
        if not storage.open()[1].durable:
            warn(f"the system wipes {destination.url}, so it is no safe copy")
    config.set_destination(name, destination)
    problems.clear(Queue(destination.id(name)).topic)


def _may_list(storage: GuardedStorage, user: str) -> bool:
    key = f"{keys.ROOT}{user}/probe-{os.urandom(4).hex()}"
    storage.put(key, b"", {"session_id": "probe"})
    with suppress(AccessDenied):
        storage.delete(key)
    try:
        storage.list(key)
    except AccessDenied:
        return False
    return True

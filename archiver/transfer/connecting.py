"""Adding a destination: pinning where it is, and trying what this identity may do there."""

import os
from collections.abc import Callable
from contextlib import closing, suppress

from archiver.errors import AccessDenied, ArchiverError, StorageError
from archiver.format import keys
from archiver.plugin_host.guard import GuardedStorage
from archiver.settings import config, schema
from archiver.settings.schema import DestinationSettings
from archiver.state import decisions, problems
from archiver.transfer import destinations
from archiver.transfer.destinations import Destination


def connect(name: str, settings: DestinationSettings, warn: Callable[[str], object]) -> None:
    """Try a destination, then put it in the settings. A refusal leaves them as they were."""
    user = keys.name_of(config.valid_policy().user)
    schema.check_destination(name, settings)
    destination = Destination.of(name, settings)
    try:
        _try(destination, user, warn)
    except AccessDenied as error:
        raise ArchiverError(f"{error}; {destination.shown_url} was not added") from None
    except StorageError as error:
        warn(f"{error}; it is added all the same, and uploads wait until it answers")
    config.set_destination(name, settings)
    destination.address_queue()
    destinations.adopt_stranded(destination, config.valid_policy())
    problems.clear(destination.queue.topic)


def _try(destination: Destination, user: str, warn: Callable[[str], object]) -> None:
    settings = destination.settings
    with closing(destination.storage()) as storage:
        settings.options = settings.options | dict(storage.pinned_options())
    with closing(destination.storage()) as storage:
        if not storage.is_durable:
            warn(f"the system wipes {settings.url}, so it is no safe copy")
        storage.prepare(first_time=True)
        settings.write_only = not _may_list(storage, user)
    decisions.mark_set_up(destination.place)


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

"""Opening archives, for programs and for the commands."""

import os
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from archiver.capture import spool
from archiver.format.archive import LOCAL, Archive
from archiver.reading.reader import Reader
from archiver.settings.policy import Policy
from archiver.state import home, store
from archiver.transfer import destinations
from archiver.transfer.destinations import Destination

type Warn = Callable[[str], object]
Path = str | os.PathLike[str]

_SEALING_NS = 10 * 10**9


def open_archive(
    source: str | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    identity: Path | Sequence[Path] | None = None,
    warn: Warn = warnings.warn,
) -> Reader:
    """Open a URL, a destination by name, `"local"`, or by default all that the settings name.

    `options` go to the URL's plugin, and `identity` is one or more files of age keys. `warn`
    hears of an archive that was left out, of a masked copy, and of rows that the client dropped.
    """
    seal_waiting(warn)
    archives: list[Archive] = [store.open_store()] if source in (None, LOCAL) else []
    files = [identity] if isinstance(identity, str | os.PathLike) else identity or []
    for destination in _destinations(source, warn):
        destination.settings = msgspec.structs.replace(
            destination.settings,
            options=destination.settings.options | dict(options or {}),
            identity=[os.fspath(file) for file in files] or destination.settings.identity,
        )
        archives.append(destination.open())
    return Reader(archives, warn, lambda: seal_waiting(warn))


def seal_waiting(warn: Warn) -> None:
    """Bring what hooks have saved into the store, so that it can be seen."""
    if os.path.isdir(home.path()) and not os.access(home.path(), os.W_OK):
        _wait_for_worker(warn)
        return
    if home.is_from_first_release():
        from archiver import upgrade

        upgrade.run()
    if spool.waiting():
        from archiver.capture import seal

        if failure := seal.seal_waiting():
            warn(failure)


def _wait_for_worker(warn: Warn) -> None:
    """In an agent's sandbox the home folder is read-only, and only the hook's worker can seal."""
    for ticket in spool.waiting():
        while os.path.exists(ticket):
            if not 0 <= time.time_ns() - spool.time_of(ticket) < _SEALING_NS:
                warn(f"the newest rows are left out, because {home.path()} is read-only here")
                return
            time.sleep(0.02)


def _destinations(source: str | None, warn: Warn) -> list[Destination]:
    if source == LOCAL:
        return []
    policy = Policy()
    if source is None:
        found = [each for each in destinations.in_force(policy) if not each.settings.write_only]
    else:
        found = [destinations.resolve(source, policy)]
    if policy.error:
        warn(policy.error)
    return found

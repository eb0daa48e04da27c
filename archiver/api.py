"""Opening archives, for programs and for the commands."""

import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from archiver.capture import spool
from archiver.errors import ArchiverError
from archiver.format.archive import LOCAL, Archive
from archiver.plugin_host.guard import open_destination
from archiver.reading.reader import Reader
from archiver.settings import config
from archiver.settings.policy import URL_VARIABLE, Policy, normal_url
from archiver.settings.schema import DestinationSettings
from archiver.state import store
from archiver.system.text import without_credentials

Warn = Callable[[str], object]


def open_archive(
    source: str | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    identity: str | os.PathLike[str] | None = None,
    warn: Warn = warnings.warn,
) -> Reader:
    """Open a URL, a destination by name, `"local"`, or by default all that the settings name.

    `options` go to the URL's plugin, and `identity` is the file of an age private key. `warn`
    hears of an archive that was left out, of a masked copy, and of rows that the client dropped.
    """
    seal_waiting(warn)
    archives: list[Archive] = [store.open_store()] if source in (None, LOCAL) else []
    for name, destination in _destinations(source, warn).items():
        changes = {
            "options": destination.options | dict(options or {}),
            "identity": os.fspath(identity) if identity else destination.identity,
        }
        archives.append(open_destination(name, msgspec.structs.replace(destination, **changes)))
    return Reader(archives, warn)


def seal_waiting(warn: Warn) -> None:
    """Bring what hooks have saved into the store, so that it can be seen."""
    if spool.waiting():
        from archiver.capture import seal

        if failure := seal.seal_waiting():
            warn(failure)


def _destinations(source: str | None, warn: Warn) -> dict[str, DestinationSettings]:
    if source == LOCAL:
        return {}
    policy = Policy()
    is_url = source is not None and (":" in source or "/" in source)
    if policy.error and source and not is_url:
        raise ArchiverError(policy.error)
    if policy.error:
        warn(policy.error)
    known = {} if policy.error else config.destinations(policy)
    if url := policy.extra_url():
        known[URL_VARIABLE] = DestinationSettings(url=url)
    if source is None:
        return {
            name: destination for name, destination in known.items() if not destination.write_only
        }
    if source in known:
        return {source: known[source]}
    if not is_url:
        names = ", ".join([LOCAL, *known])
        raise ArchiverError(f"no destination is named {source!r}; give a URL, or one of: {names}")
    url = normal_url(source)
    same = [name for name, destination in known.items() if destination.url == url]
    return (
        {same[0]: known[same[0]]}
        if same
        else {without_credentials(url): DestinationSettings(url=url)}
    )

"""The hooks that a plugin may implement."""

from collections.abc import Mapping
from typing import Any

import pluggy

from archiver.agents.contract import Agent
from archiver.format.snapshot import Snapshot
from archiver.storage.contract import Storage

GROUP = "archiver"

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


@hookspec(firstresult=True)
def archiver_open_storage(url: str, options: Mapping[str, Any]) -> Storage | None:
    """Return a storage for a URL, or None if it is not this plugin's.

    Runs when a destination is first used. Other people's plugins are asked before the bundled
    ones. Raise `AccessDenied` for a URL that is this plugin's but cannot be used.
    """


@hookspec
def archiver_agents() -> list[Agent]:  # type: ignore[empty-body]
    """Return the coding agents whose sessions this plugin understands."""


@hookspec
def archiver_snapshot_sealed(snapshot: Snapshot) -> None:
    """Hear that a new snapshot is in the local store. A crash just before loses the call."""


@hookspec
def archiver_snapshot_stored(snapshot: Snapshot, destination: str) -> None:
    """Hear that a snapshot has reached the destination with this name.

    Runs after the upload, in the process that made it, and again if a crash follows it.
    """

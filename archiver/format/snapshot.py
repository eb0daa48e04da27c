"""A snapshot as `archiver list` shows it."""

import msgspec

from archiver.agents.names import DEFAULT_AGENT
from archiver.format import keys

TAGS = (
    "session_id",
    "trigger",
    "token_count",
    "context_window_size",
    "usage_percent",
    "auto_compact_threshold",
)


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    """One saved state of a session. A figure that is not known is None."""

    ref: str
    """`USER/SESSION@ID`, which names this snapshot and no other."""
    user: str
    project: str | None
    created: str
    event: str | None
    size: int
    """The transcript's size in bytes, without its sidecars."""
    session_id: str
    trigger: str | None
    token_count: int | float | None
    context_window_size: int | float | None
    usage_percent: int | float | None
    auto_compact_threshold: int | float | None
    agent: str = DEFAULT_AGENT

    @property
    def id(self) -> str:
        return self.ref.partition("@")[2]

    @property
    def names_in_keys(self) -> tuple[str, str]:
        """What stands for its user, and for its session."""
        user, _, session = self.ref.partition("@")[0].partition("/")
        return user, session

    @property
    def tags(self) -> dict[str, str]:
        """The six tags as a storage gets them: as text, and without the unknown ones."""
        values = {name: getattr(self, name) for name in TAGS}
        return {name: str(value) for name, value in values.items() if value is not None}


def ref_of(user: str, session_id: str, snapshot_id: str) -> str:
    return f"{keys.name_of(user)}/{keys.name_of(session_id)}@{snapshot_id}"

"""What one hook notes for a later one. Losing any of it costs a figure, never a transcript."""

from __future__ import annotations

from archiver.format import keys
from archiver.state import home
from archiver.system import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OWN_MODEL = ""


def load(session: str) -> dict[str, Any]:
    return home.load("state", "notes", session)


def update(session: str, **values: object) -> None:
    notes = load(session)
    if notes != notes | values:
        home.save(notes | values, "state", "notes", session, durable=False)


def forget(session: str) -> None:
    posix.remove(home.path("state", "notes", session))


def note_window(session: str, model: str | None, size: float, *, subagent: bool) -> None:
    """Remember a context window's size. A subagent's says nothing of its parent's."""
    windows = load(session).get("windows", {})
    if not subagent or (not model and _OWN_MODEL not in windows):
        windows[_OWN_MODEL] = size
    if model:
        windows[_plain(model)] = size
        if _window_of(model) != size:
            home.save({"size": size}, "state", "models", keys.name_of(_plain(model)), durable=False)
    update(session, windows=windows)


def window(session: str, model: str | None, *, subagent: bool = False) -> float | None:
    """Return the size last reported for the session, or else for its model."""
    windows: dict[str, float] = load(session).get("windows", {})
    own = None if subagent and model else windows.get(_OWN_MODEL)
    return own or (windows.get(_plain(model)) or _window_of(model) if model else None)


def _window_of(model: str) -> float | None:
    return home.load("state", "models", keys.name_of(_plain(model))).get("size")


def _plain(model: str) -> str:
    return model.partition("[")[0]  # rows leave out a suffix such as [1m]

"""What one hook remembers for a later one. Losing any of it costs a figure, never a transcript."""

from archiver.format import keys
from archiver.state import home
from archiver.system import disk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FOLDER = ("state", "notes")
_OWN_MODEL = ""


class HookMemory:
    """What the hooks of one session have remembered."""

    def __init__(self, session: str) -> None:
        self.session = session
        self._saved = record = home.load(*FOLDER, session)
        # Context windows' sizes, by model.
        self.windows: dict[str, float] = home.field(record, "windows", {})
        # Whether a rule blocked the last attempt to compact.
        self.blocked = home.field(record, "blocked", False)
        # The trigger and figures of the compaction under way, for the recall note.
        self.compaction: dict[str, Any] = home.field(record, "compaction", {})
        # What earlier recall notes found, which outlives the rows that the client drops.
        self.prompts: list[str] = home.field(record, "prompts", [])
        self.files: list[str] = home.field(record, "files", [])

    def save(self) -> None:
        names = ("windows", "blocked", "compaction", "prompts", "files")
        record = {name: getattr(self, name) for name in names if getattr(self, name)}
        if record != self._saved:
            home.save(record, *FOLDER, self.session, durable=False)


def forget(session: str) -> None:
    disk.remove(home.path(*FOLDER, session))


def remember_window(session: str, model: str | None, size: float, *, subagent: bool) -> None:
    """Remember a context window's size. A subagent's says nothing of its parent's."""
    memory = HookMemory(session)
    windows = dict(memory.windows)
    if not subagent or (not model and _OWN_MODEL not in windows):
        windows[_OWN_MODEL] = size
    if model:
        windows[_plain(model)] = size
        if _window_of(model) != size:
            home.save({"size": size}, "state", "models", keys.name_of(_plain(model)), durable=False)
    memory.windows = windows
    memory.save()


def window(session: str, model: str | None, *, subagent: bool = False) -> float | None:
    """Return the size last reported for the session, or else for its model."""
    windows = HookMemory(session).windows
    own = None if subagent and model else windows.get(_OWN_MODEL)
    return own or (windows.get(_plain(model)) or _window_of(model) if model else None)


def _window_of(model: str) -> float | None:
    return home.load("state", "models", keys.name_of(_plain(model))).get("size")


def _plain(model: str) -> str:
    return model.partition("[")[0]  # rows leave out a suffix such as [1m]

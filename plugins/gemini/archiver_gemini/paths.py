"""Where Gemini CLI keeps its sessions. The hook imports this, so it loads nothing slow."""

import os

from archiver.system import disk

MARKER = ".project_root"
STOCK_REPLY = "Got it. Thanks for the additional context!"
"""What the client has the model say after a compaction's summary."""


def config_folder() -> str:
    home = os.environ.get("GEMINI_CLI_HOME") or os.path.expanduser("~")
    return os.path.abspath(os.path.join(home, ".gemini"))


def project_folders() -> list[str]:
    root = os.path.join(config_folder(), "tmp")
    return [os.path.join(root, name) for name in disk.names_in(root)]


def sessions_in(project_folder: str) -> list[str]:
    chats = os.path.join(project_folder, "chats")
    names = (name for name in disk.names_in(chats) if name.startswith("session-"))
    return [os.path.join(chats, name) for name in names if name.endswith((".jsonl", ".json"))]


def project_folder_of(transcript: str) -> str:
    return os.path.dirname(os.path.dirname(transcript))


def owner_of(project_folder: str) -> str | None:
    """Return the project whose sessions are kept in a folder."""
    try:
        return os.fsdecode(disk.read_file(f"{project_folder}/{MARKER}", 4096)).strip() or None
    except OSError:
        return None

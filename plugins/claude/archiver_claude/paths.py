"""Where Claude Code keeps its files."""

import os
import sys

from archiver.agents.names import is_plain_name, is_uuid
from archiver.system import disk, native, quick_json
from archiver.system.span import MAX_LINE_SIZE, Span, lines

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

SIDECAR_FOLDERS = ("subagents", "tool-results")
_MAX_SLUG = 200


def config_folder() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude"))


def projects_folder() -> str:
    return os.path.join(config_folder(), "projects")


def hook_project() -> str | None:
    """Return the project that the client runs this hook for."""
    return os.environ.get("CLAUDE_PROJECT_DIR") or None


def transcripts_named(session_id: str) -> list[str]:
    """Return this session's transcript in every project that has one, newest first."""
    if not is_plain_name(session_id):
        return []
    root = projects_folder()
    paths = (os.path.join(root, name, session_id + ".jsonl") for name in disk.names_in(root))
    return sorted(filter(os.path.isfile, paths), key=os.path.getmtime, reverse=True)


def find_transcript(path: str, session_id: str) -> str | None:
    """Find a transcript, which is not always where the client says."""
    if path:
        try:
            os.stat(native.long_path(path))
        except FileNotFoundError, NotADirectoryError:
            pass
        else:
            return path
    return next(iter(transcripts_named(session_id)), None)


def project_folder(project: str) -> str:
    """Return the folder in which the client looks for a project's sessions."""
    return os.path.join(projects_folder(), slug_of(os.path.realpath(project)))


def slug_of(path: str) -> str:
    """Return the client's name for a project. Only on macOS does it compose accents first."""
    import re
    import struct

    if sys.platform == "darwin":
        import unicodedata

        path = unicodedata.normalize("NFC", path)
    units = [
        unit for (unit,) in struct.iter_unpack("<H", path.encode("utf-16-le", "surrogatepass"))
    ]
    slug = re.sub("[^A-Za-z0-9]", "-", "".join(map(chr, units)))
    if len(slug) > _MAX_SLUG:
        code = 0
        for unit in units:
            code = (code * 31 + unit) % 2**32
        code, digits = min(code, 2**32 - code), ""
        while code or not digits:
            code, digit = divmod(code, 36)
            digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
        slug = f"{slug[:_MAX_SLUG]}-{digits}"
    return slug


def owns_its_folder(transcript: str) -> bool:
    """A folder `notes` beside `notes.jsonl` may be anything, but the client's are known."""
    folder, name = os.path.split(transcript)
    return os.path.dirname(folder) == projects_folder() or is_uuid(os.path.splitext(name)[0])


def sidecars(transcript: str, on_error: Callable[[OSError], object]) -> Iterator[str]:
    """Yield the files in a transcript's own folder, relative to that folder. Links are not."""
    root = os.path.splitext(transcript)[0]
    if not os.path.isdir(native.long_path(root)) or os.path.islink(root):
        return
    pending = ["."] if owns_its_folder(transcript) else list(SIDECAR_FOLDERS)
    while pending:
        folder = pending.pop()
        if os.path.islink(os.path.join(root, folder)):
            continue
        try:
            entries = list(os.scandir(native.long_path(os.path.normpath(f"{root}/{folder}"))))
        except FileNotFoundError, NotADirectoryError:
            continue
        except OSError as error:
            on_error(error)
            continue
        for entry in entries:
            path = f"{folder}/{entry.name}".removeprefix("./")
            if entry.name.startswith(disk.TEMPORARY_PREFIX):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(path)
            elif entry.is_file(follow_symlinks=False):
                yield path


def subagent_file(transcript: str, agent_id: str) -> str | None:
    wanted = f"/agent-{agent_id}.jsonl"
    found = sidecars(transcript, on_error=lambda error: None)  # sealing reports it
    return next((name for name in found if name.endswith(wanted)), None)


def loose_subagents(folder: str) -> dict[str, list[str]]:
    """Return, by session, the subagent files that older clients put beside the transcripts."""
    found: dict[str, list[str]] = {}
    for name in disk.names_in(folder):
        path = os.path.join(folder, name)
        if name.startswith("agent-") and name.endswith(".jsonl") and not os.path.islink(path):
            found.setdefault(first_value(path, "sessionId") or "", []).append(name)
    return found


def first_value(transcript: str, field: str) -> str | None:
    """Return a text field from the first row that has it."""
    try:
        descriptor = disk.open_regular(transcript)
    except OSError:
        return None
    try:
        for line in lines(Span.whole(descriptor).first(MAX_LINE_SIZE).blocks()):
            if f'"{field}"'.encode() in line and (value := _text_field(line, field)):
                return value
        return None
    finally:
        os.close(descriptor)


def _text_field(line: bytes, field: str) -> str | None:
    try:
        value = quick_json.loads(line)[field] if len(line) < 1 << 20 else None
    except ValueError, RecursionError, LookupError, TypeError:
        value = None
    if isinstance(value, str) and len(value) <= 4096:
        return value
    import json

    # Latin-1 keeps a huge line at a byte a character, and decodes a damaged one.
    text = line.decode("utf-8-sig" if len(line) < 1 << 20 else "latin-1", "replace")
    try:
        row, _ = json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))
    except ValueError, RecursionError:
        return None
    value = row.get(field)
    if not isinstance(value, str) or len(value) > 4096:
        return None
    if len(line) >= 1 << 20 and max(value, default="") <= "\xff":
        return value.encode("latin-1").decode("utf-8", "replace")
    return value


def project_of(transcript: str) -> str | None:
    """Return the first `cwd` in a transcript's rows, or else in those of its project's others."""
    if project := first_value(transcript, "cwd"):
        return project
    folder = os.path.dirname(transcript)
    if os.path.dirname(folder) != projects_folder():
        return None
    others = (name for name in disk.names_in(folder) if name.endswith(".jsonl"))
    guess = None
    for project in filter(None, (first_value(f"{folder}/{name}", "cwd") for name in others)):
        if slug_of(project) == os.path.basename(folder):
            return project
        guess = guess or project
    return guess

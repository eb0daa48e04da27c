"""The paths of a session's files in its manifest, which are alike for every agent."""

from archiver.system.paths import safe_here

DEFAULT_AGENT = "claude-code"
SUBAGENTS = "subagents"


def agent_name(typed: str) -> str:
    return DEFAULT_AGENT if typed.lower() == "claude" else typed.lower()


def is_plain_name(name: str) -> bool:
    """Tell whether an id can be a file's name as it is."""
    fits = 0 < len(name.encode("utf-8", "replace")) <= 200 and name.isprintable()
    return fits and name[0] not in ".-" and "/" not in name and "\\" not in name


def is_uuid(session_id: str) -> bool:
    import re

    return bool(re.fullmatch("(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", session_id))


def file_stem(session_id: str, fallback: str) -> str:
    """Return the name of a session's transcript, without `.jsonl`, and of its sidecars' folder."""
    return session_id if is_plain_name(session_id) else fallback


def sidecar_path(stem: str, name: str) -> str:
    """Return the path of a file in a session's own folder, in characters that are safe anywhere."""
    name = name.replace("%25", "%2525").replace("%5C", "%255C")
    return f"{stem}/{name}".encode("utf-8", "backslashreplace").decode().replace("\\", "%5C")


def sidecar_name(path: str) -> str:
    """Undo `sidecar_path`, as far as this system allows.

    A file that lay beside its transcript is a subagent's.
    """
    import re

    def unescaped(escape: re.Match[str]) -> str:
        return chr(0xDC00 + int(escape[1], 16)) if escape[1] else chr(int(escape[0][1:], 16))

    _, slash, rest = path.partition("/")
    if not slash:
        return safe_here(f"{SUBAGENTS}/{path}")
    return safe_here(re.sub("%5Cudc([89a-f][0-9a-f])|%5C|%25(?=25|5C)", unescaped, rest))


def is_subagent(path: str) -> bool:
    """Tell whether the sidecar with this path is a subagent's transcript."""
    return path.endswith(".jsonl") and (f"/{SUBAGENTS}/" in path or "/" not in path)

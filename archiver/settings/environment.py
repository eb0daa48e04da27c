"""The settings that come from environment variables."""

import os

from archiver.format import keys
from archiver.system import paths
from archiver.system.text import without_credentials

URL_VARIABLE = "ARCHIVER_URL"
_ID_PREFIX = "env-"


class EnvironmentUrl:
    """ARCHIVER_URL: one more destination, which gets only what this process saves."""

    def __init__(self, url: str, project: str | None) -> None:
        self.url = url
        # A password in the URL is never written down.
        self.storable_url = without_credentials(url)
        # Each project may give the URL its own endpoint, so each has its own queue.
        self.id = _ID_PREFIX + keys.short_hash(url, project or "", length=12)


def is_environment_id(destination_id: str) -> bool:
    return destination_id.startswith(_ID_PREFIX)


def url() -> str | None:
    value = os.environ.get(URL_VARIABLE, "").strip()
    return normal_url(value) if value else None


def must_wait() -> bool:
    value = os.environ.get("ARCHIVER_WAIT", "").strip().lower()
    return value not in ("", "0", "false", "no", "off")


def user() -> str | None:
    value = os.environ.get("ARCHIVER_USER", "")
    return value.encode("utf-8", "replace").decode().strip()[:256] or None


def normal_url(url: str) -> str:
    """Spell a URL one way, and a folder's path as a URL."""
    url = url.strip()
    scheme, colon, rest = url.partition(":")
    if not colon or "/" in scheme or (paths.IS_WINDOWS and len(scheme) == 1):
        return _file_url(os.path.abspath(os.path.expanduser(url)).replace("%", "%25"))
    if paths.IS_WINDOWS and scheme.lower() == "file":
        return _file_url(rest.removeprefix("//")).rstrip("/")
    return f"{scheme.lower()}:{rest[:3]}{rest[3:].rstrip('/')}"


def _file_url(path: str) -> str:
    path = paths.with_slashes(path)
    if paths.IS_WINDOWS and paths.has_drive(on_drive := path.lstrip("/")):
        path = f"/{on_drive[0].upper()}{on_drive[1:]}"
    return f"file://{path}"


def place_of(url: str) -> str:
    """Return what stands for a URL in records, whatever its destination's name and recipients."""
    return keys.short_hash(without_credentials(url))

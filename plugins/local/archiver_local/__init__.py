"""file:///PATH is a folder; tmpdir: is a private one that the system wipes."""

import os
import stat
import sys
import tempfile
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import archiver


class TemporaryStorage(archiver.FolderStorage):
    """A folder that the system may wipe."""

    durable = False


@archiver.hookimpl
def archiver_open_storage(url: str, options: Mapping[str, Any]) -> archiver.Storage | None:
    scheme, _, rest = url.partition(":")
    if scheme not in ("file", "tmpdir"):
        return None
    if options:
        raise archiver.AccessDenied(f"{scheme}: takes no options, but has {', '.join(options)}")
    if scheme == "tmpdir":
        if rest.strip("/"):
            raise archiver.AccessDenied("tmpdir: takes no path; use file:///PATH to choose one")
        return TemporaryStorage(_private_temporary_folder())
    path = os.path.expanduser(unquote(rest.removeprefix("//localhost/").removeprefix("//")))
    if rest.startswith("//localhost/"):
        path = "/" + path
    if sys.platform == "win32" and path[2:3] == ":":
        path = path.removeprefix("/")
    if not os.path.isabs(path):
        raise archiver.AccessDenied(
            f"{url} is not a full path; write file:///PATH, with three slashes"
        )
    return archiver.FolderStorage(path)


def _private_temporary_folder() -> str:
    if sys.platform == "win32":  # each user has a temporary folder of their own
        os.makedirs(path := os.path.join(tempfile.gettempdir(), "archiver"), 0o700, exist_ok=True)
        return path
    path = os.path.join(tempfile.gettempdir(), f"archiver-{os.getuid()}")
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:  # anyone can have made it, or a link by that name
        found = os.lstat(path)
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise archiver.AccessDenied(
                f"{path} is not a folder private to you; remove it"
            ) from None
    return path

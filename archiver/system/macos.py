"""What macOS does otherwise than Linux."""

import os
import sys

assert sys.platform == "darwin"

import errno
import fcntl

from archiver.system.posix import *  # noqa: F403


def sync(descriptor: int) -> None:  # type: ignore[no-redef]
    """Here fsync leaves the data in the drive's cache, which may write it in any order."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
            raise
        os.fsync(descriptor)  # all that a network drive offers


def system_settings_folder(program: str) -> str:  # type: ignore[no-redef]
    return f"/Library/Application Support/{program}"

"""SFTP, on paramiko itself: fsspec's class trusts any host, and leaves files open to all."""

import logging
import os
import posixpath
import stat
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import paramiko
from fsspec.utils import infer_storage_options
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

import archiver
from archiver_fsspec.storage import PARTIAL, translate
from archiver_fsspec.tree import TreeStorage

logging.getLogger("paramiko").addHandler(logging.NullHandler())


class SftpStorage(TreeStorage):
    """A folder on a host in ~/.ssh/known_hosts. Files are private, unless its group may write."""

    required_modules = ("paramiko",)

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        given = infer_storage_options(url) | dict(options)
        self._root, self._host = given["path"].rstrip("/"), given.get("host")
        not_for_login = ("protocol", "path", "host", "temppath", "url_query", "url_fragment")
        self._login = {name: value for name, value in given.items() if name not in not_for_login}
        self._lock = threading.Lock()
        self._client = paramiko.SSHClient()
        self._sftp: paramiko.SFTPClient | None = None
        self._is_shared = False

    @contextmanager
    def _connected(self) -> Iterator[paramiko.SFTPClient]:
        with self._lock:
            try:
                self._sftp = self._sftp or self._log_in()
                yield self._sftp
            except archiver.StorageError:
                raise
            except Exception as error:
                self.close()
                raise translate(error) from error

    def _log_in(self) -> paramiko.SFTPClient:
        for entry in _known_hosts():
            for name in entry.hostnames:
                self._client.get_host_keys().add(name, entry.key.get_name(), entry.key)
        self._client.connect(self._host, **self._login)
        sftp = self._client.open_sftp()
        with suppress(FileNotFoundError):
            self._is_shared = bool(sftp.stat(self._root or "/").st_mode & stat.S_IWGRP)
        return sftp

    def close(self) -> None:
        self._sftp = None
        self._client.close()

    def put(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        path = f"{self._root}/{key}"
        partial = f"{posixpath.dirname(path)}/{PARTIAL}{os.urandom(8).hex()}"
        with self._connected() as sftp:
            self._make_folder(sftp, posixpath.dirname(path))
            with sftp.open(partial, "wb") as file:
                with suppress(OSError):  # not every server has modes
                    file.chmod(0o640 if self._is_shared else 0o600)
                file.set_pipelined()
                file.write(data)
            if sftp.stat(partial).st_size != len(data):
                raise archiver.StorageError(f"{self._host} did not take all of {key}")
            _replace(sftp, partial, path)

    def _make_folder(self, sftp: paramiko.SFTPClient, path: str) -> None:
        try:
            sftp.stat(path or "/")
        except FileNotFoundError:
            self._make_folder(sftp, posixpath.dirname(path))
            try:
                sftp.mkdir(path, 0o700)
            except PermissionError:
                raise
            except OSError:
                sftp.stat(path)  # another machine may just have made it
            else:
                if self._is_shared:
                    sftp.chmod(path, 0o2770)

    def get(self, key: str) -> bytes:
        with self._connected() as sftp:
            found = _status(sftp, f"{self._root}/{key}")
            if not found or stat.S_ISDIR(found.st_mode):
                raise archiver.NotFound(key)
            with sftp.open(f"{self._root}/{key}", "rb") as file:
                size = min(found.st_size, archiver.MAX_OBJECT_SIZE + 1)
                file.prefetch(size)
                return bytes(file.read(size))

    def delete(self, key: str) -> None:
        """Empty folders stay: another machine may be about to put a file in one."""
        with self._connected() as sftp:
            found = _status(sftp, f"{self._root}/{key}")
            if found and not stat.S_ISDIR(found.st_mode):
                sftp.remove(f"{self._root}/{key}")

    def _entries(self, prefix: str) -> Iterator[tuple[str, bool]]:
        folder, slash, start = prefix.rpartition("/")
        with self._connected() as sftp:
            try:
                found = sftp.listdir_attr(f"{self._root}/{folder}")
            except FileNotFoundError:
                if not _status(sftp, self._root or "/"):
                    raise archiver.NotFound(
                        f"there is no folder {self._root}; check the URL"
                    ) from None
                found = []
        for entry in found:
            if entry.filename.startswith(start) and not entry.filename.startswith("."):
                yield folder + slash + entry.filename, stat.S_ISDIR(entry.st_mode)


def _status(sftp: paramiko.SFTPClient, path: str) -> paramiko.SFTPAttributes | None:
    try:
        return sftp.stat(path)
    except FileNotFoundError:
        return None


def _replace(sftp: paramiko.SFTPClient, partial: str, path: str) -> None:
    """Without OpenSSH's extension, a rename replaces nothing, so the old file steps aside first."""
    with suppress(OSError):
        sftp.posix_rename(partial, path)
        return
    if not _status(sftp, path):
        sftp.rename(partial, path)
        return
    with sftp.open(partial, "rb") as new, sftp.open(path, "rb") as old:
        is_repeat = new.read() == old.read()
    if is_repeat:
        sftp.remove(partial)
        return
    sftp.rename(path, f"{partial}-old")
    sftp.rename(partial, path)
    sftp.remove(f"{partial}-old")


def _known_hosts() -> Iterator[HostKeyEntry]:
    """paramiko cannot check a host's certificate, and stops at a line that has a marker."""
    path = Path("~/.ssh/known_hosts").expanduser()
    lines = path.read_text(errors="replace").splitlines() if path.exists() else []
    rows = [words for words in map(str.split, lines) if len(words) > 2]
    revoked = {word for words in rows if words[0] == "@revoked" for word in words[3:4]}
    for words in rows:
        if words[0][0] not in "@#" and words[2] not in revoked:
            with suppress(InvalidHostKey, paramiko.SSHException):
                if entry := HostKeyEntry.from_line(" ".join(words)):
                    yield entry

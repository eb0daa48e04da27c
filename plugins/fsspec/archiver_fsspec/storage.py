"""A storage on any fsspec file system, through only the calls that do not hide a refusal."""

import os
import posixpath
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import fsspec

import archiver
from archiver_fsspec.tree import TreeStorage

PARTIAL = ".partial-"
_REFUSAL = "auth|forbidden|permission|host key|known_hosts|login|notfound|error_perm"
_OBJECT_STORES = {"abfs", "abfss", "az", "oci", "oss", "lakefs", "tos"}


class FsspecStorage(TreeStorage):
    """A folder or a prefix on a file system, which gets one call at a time."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        scheme = url.partition(":")[0]
        self.required_modules = (fsspec.get_filesystem_class(scheme).__module__.partition(".")[0],)
        self._url = url
        # TOML has no tuples, and some file systems take nothing else, as for a login.
        self._options = {
            name: tuple(v) if isinstance(v, list) else v for name, v in options.items()
        }
        # An object store has no folders, and asked to make one it may create a mistyped bucket.
        self._has_folders = scheme not in _OBJECT_STORES
        self._lock = threading.Lock()  # few file systems are safe to share between threads
        self._connection: tuple[Any, str] | None = None

    def _open(self) -> tuple[Any, str]:
        fs, root = fsspec.url_to_fs(self._url, skip_instance_cache=True, **self._options)
        return fs, root.rstrip("/")

    @contextmanager
    def _connected(self) -> Iterator[tuple[Any, str]]:
        with self._lock:
            try:
                if not self._connection:
                    self._connection = self._open()
                self._connection[0].invalidate_cache()
                yield self._connection
            except archiver.StorageError:
                raise
            except Exception as error:  # each file system has errors of its own
                self._connection = None
                raise translate(error) from error

    def put(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        with self._connected() as (fs, root):
            path = f"{root}/{key}"
            if not self._has_folders:
                fs.pipe_file(path, data)
                return
            folder = posixpath.dirname(path)
            partial = f"{folder}/{PARTIAL}{os.urandom(8).hex()}"
            if not fs.isdir(folder):
                fs.makedirs(folder, exist_ok=True)
            fs.pipe_file(partial, data)
            try:
                fs.mv(partial, path)
            except Exception:
                with suppress(FileNotFoundError):
                    fs.rm_file(partial)
                if fs.info(path)["size"] != len(data):  # some refuse to replace an earlier put
                    raise

    def get(self, key: str) -> bytes:
        with self._connected() as (fs, root):
            try:
                info = fs.info(f"{root}/{key}")
                if info["type"] == "directory":
                    raise FileNotFoundError(key)
                if (info["size"] or 0) > archiver.MAX_OBJECT_SIZE:
                    return bytes(fs.cat_file(f"{root}/{key}", 0, archiver.MAX_OBJECT_SIZE + 1))
                return bytes(fs.cat_file(f"{root}/{key}"))
            except FileNotFoundError:
                raise archiver.NotFound(key) from None

    def delete(self, key: str) -> None:
        """Empty folders stay: some servers would remove one with another machine's new file."""
        with self._connected() as (fs, root), suppress(FileNotFoundError):
            fs.info(f"{root}/{key}")  # unlike rm_file, it reports an absent file in one way
            fs.rm_file(f"{root}/{key}")

    def _entries(self, prefix: str) -> Iterator[tuple[str, bool]]:
        folder, slash, start = prefix.rpartition("/")
        with self._connected() as (fs, root):
            path = f"{root}/{folder}" if folder else root
            try:
                found = fs.ls(path or "/", detail=True)
            except FileNotFoundError, NotADirectoryError:
                found = []
            if not found:
                self._require_root(fs, root)
        for info in found:
            name = posixpath.basename(info["name"].rstrip("/"))
            is_itself = info["name"].strip("/") == path.strip("/")
            if name.startswith(start) and not name.startswith(".") and not is_itself:
                yield folder + slash + name, info["type"] == "directory"

    def _require_root(self, fs: Any, root: str) -> None:
        """A mistyped URL must not read as an empty archive."""
        if self._has_folders:
            try:
                fs.info(root or "/")
            except FileNotFoundError:
                raise archiver.NotFound(f"there is no folder {root}; check the URL") from None
        elif not fs.exists(bucket := root.lstrip("/").partition("/")[0]):
            raise archiver.AccessDenied(
                f"{bucket!r} does not exist or cannot be read; check the URL"
            )


def translate(error: Exception) -> archiver.StorageError:
    status = getattr(error, "status_code", None) or getattr(error, "status", None)
    words = f"{type(error).__name__} {error}".lower()
    refused = re.search(_REFUSAL, words)
    if refused or status in (401, 403) or isinstance(error, TypeError | ValueError):
        return archiver.AccessDenied(
            f"{type(error).__name__}: {error}; check the URL and its credentials"
        )
    return archiver.StorageError(f"{type(error).__name__}: {error}")

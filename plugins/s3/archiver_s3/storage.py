"""A storage on s3fs's client.

It makes the S3 calls itself, since the file-system methods can report a refusal as an empty
folder, and can create a mistyped bucket.
"""

import base64
import hashlib
import re
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

from fsspec.asyn import get_loop, sync

import archiver
from archiver_s3 import connection
from archiver_s3.errors import http_status, may_be_dropped_header, translate

_OPERATIONS = ("PutObject", "GetObject", "ListObjectsV2", "ListObjectVersions", "DeleteObject")
_DIRECTORY_BUCKET = "--x-s3"


class S3Storage(archiver.Storage):
    """A prefix in a bucket. An option that starts with a capital is a parameter of PutObject."""

    allows_processes = True
    harmless_options = ("region", "credentials")

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._bucket, _, prefix = url.partition("://")[2].partition("/")
        if not re.fullmatch(r"[\w.-]{1,255}", self._bucket):
            raise archiver.AccessDenied(
                "write the URL as s3://BUCKET/PREFIX, with no credentials in it"
            )
        self._root = prefix.strip("/") + "/" if prefix.strip("/") else ""
        self._options = {name: value for name, value in options.items() if not name[:1].isupper()}
        connection.check_names(self._options)
        self._put_options = {name: options[name] for name in options.keys() - self._options.keys()}
        self._put_options |= self._options.pop("s3_additional_kwargs", {})
        if options.get("requester_pays"):
            self._put_options["RequestPayer"] = "requester"
        self._opening = threading.Lock()
        self._file_system: Any = None
        self._has_create_only_put = True
        self._is_unversioned: bool | None = None  # as deletes have shown it
        self._tag_separator: str | None = None  # as puts have shown it

    def connect(self) -> None:
        for name in self._put_options.keys() - self._extras["PutObject"].keys():
            raise archiver.AccessDenied(f"S3's PutObject has no parameter {name!r}")

    @property
    def _client(self) -> Any:
        # A second file system would be dropped, and would close its client in the middle of a call.
        with self._opening:
            if not self._file_system:
                try:
                    self._file_system = connection.open_file_system(self._options)
                except Exception as error:
                    raise translate(error, self._bucket, self._options) from error
        return self._file_system.s3

    @cached_property
    def _extras(self) -> dict[str, dict[str, Any]]:
        """By operation, the parameters that each of its requests has."""
        found = {}
        for operation in _OPERATIONS:
            accepted = self._client.meta.service_model.operation_model(
                operation
            ).input_shape.members
            chosen = {name: value for name, value in self._put_options.items() if name in accepted}
            found[operation] = chosen | {"Bucket": self._bucket}
        return found

    def put(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        self._put(key, data, tags)

    def put_if_absent(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        if self._has_create_only_put:
            try:
                self._put(key, data, tags, IfNoneMatch="*")
                return
            except archiver.StorageError as error:
                status = http_status(error.__cause__)
                if status == 412:
                    return
                # Not every service has the condition, and some hang up on a body that they refuse.
                self._has_create_only_put = status not in (400, 501)
        self.put(key, data, tags)

    def _put(self, key: str, data: bytes, tags: Mapping[str, str], **condition: str) -> None:
        """nginx drops a header with an underscore, which breaks the signature. Dashes pass."""
        put, separator = self._client.put_object, self._tag_separator
        try:
            self._run(put, **condition, **self._put_request(key, data, tags, separator or "_"))
        except archiver.AccessDenied as error:
            if separator or not tags or not may_be_dropped_header(error.__cause__):
                raise
            self._run(put, **condition, **self._put_request(key, data, tags, "-"))
            self._tag_separator = "-"
        if tags and not self._tag_separator:
            self._tag_separator = "_"

    def _put_request(
        self, key: str, data: bytes, tags: Mapping[str, str], separator: str
    ) -> dict[str, Any]:
        request: dict[str, Any] = self._extras["PutObject"] | {
            "Key": self._root + key,
            "Body": data,
        }
        digest = hashlib.md5(data, usedforsecurity=False).digest()
        request["ContentMD5"] = base64.b64encode(digest).decode()
        # Metadata is ASCII, and 2 KB in all.
        quoted = {name: quote(value, safe="")[:256] for name, value in tags.items()}
        metadata = {name.replace("_", separator): value for name, value in quoted.items()}
        request["Metadata"] = request.get("Metadata", {}) | metadata
        if tags and self._options.get("object_tags"):
            request["Tagging"] = urlencode(
                {n: value.replace("%", "=") for n, value in quoted.items()}
            )
        return request

    def get(self, key: str) -> bytes:
        return self._download(key)

    def get_version(self, key: str, version: str) -> bytes:
        return self._download(key, VersionId=version)

    def _download(self, key: str, **version: str) -> bytes:
        client, extras = self._client, self._extras["GetObject"]

        async def download() -> bytes:
            response = await client.get_object(Key=self._root + key, **version, **extras)
            data = bytearray()
            async with response["Body"]:
                while len(data) <= archiver.MAX_OBJECT_SIZE and (
                    block := await response["Body"].read(1 << 20)
                ):
                    data += block
            return bytes(data)

        data: bytes = self._run(download)
        return data

    def list(self, prefix: str) -> Iterable[str]:
        return self.list_after(prefix, "")

    def list_after(self, prefix: str, start: str) -> Iterator[str]:
        may_skip = start > prefix and not self._bucket.endswith(_DIRECTORY_BUCKET)
        for page in self._pages(prefix, **({"StartAfter": self._root + start} if may_skip else {})):
            keys = (item["Key"].removeprefix(self._root) for item in page.get("Contents", ()))
            yield from (key for key in keys if key > start and key.startswith(prefix))

    def folders(self, prefix: str) -> Iterator[str]:
        for page in self._pages(prefix, Delimiter="/"):
            found = (item["Prefix"] for item in page.get("CommonPrefixes", ()))
            yield from (f.split("/")[-2] for f in found if f.startswith(self._root + prefix))

    def delete(self, key: str) -> None:
        request = self._extras["DeleteObject"] | {"Key": self._root + key}
        with suppress(archiver.NotFound):
            reply = self._run(self._client.delete_object, **request)
            self._is_unversioned = (
                not reply.get("DeleteMarker") and self._is_unversioned is not False
            )

    def delete_version(self, key: str, version: str) -> None:
        request = self._extras["DeleteObject"] | {"Key": self._root + key, "VersionId": version}
        with suppress(archiver.NotFound):
            self._run(self._client.delete_object, **request)

    def old_versions(self, prefix: str) -> Iterator[tuple[str, str]]:
        request = self._extras["ListObjectVersions"] | {"Prefix": self._root + prefix}
        while True:
            try:
                page = self._run(self._client.list_object_versions, **request)
            except archiver.StorageError as error:
                status = http_status(error.__cause__)
                if status == 501 or (status == 403 and self._is_unversioned):
                    return
                raise
            for item in page.get("Versions", ()):
                if not item["IsLatest"]:
                    yield item["Key"].removeprefix(self._root), item["VersionId"]
            if not page.get("IsTruncated"):
                return
            request |= {
                "KeyMarker": page["NextKeyMarker"],
                "VersionIdMarker": page["NextVersionIdMarker"],
            }

    def pinned_options(self) -> Mapping[str, str]:
        return connection.pinned_options(self._client, self._options)

    def close(self) -> None:
        self._run(self._client.close)

    def _pages(self, prefix: str, **request: str) -> Iterator[dict[str, Any]]:
        if self._bucket.endswith(_DIRECTORY_BUCKET):  # it lists only whole folders
            prefix = prefix[: prefix.rfind("/") + 1]
        request |= self._extras["ListObjectsV2"] | {"Prefix": self._root + prefix}
        while True:
            page = self._run(self._client.list_objects_v2, **request)
            yield page
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    def _run(self, call: Callable[..., Awaitable[Any]], **request: Any) -> Any:
        try:
            return sync(get_loop(), call, **request)
        except Exception as error:
            raise translate(error, self._bucket, self._options, request.get("Key")) from error

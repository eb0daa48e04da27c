"""A storage on gcsfs's credentials.

It makes the JSON API's calls itself, since gcsfs retries for a minute on its own, a refusal too,
and reports a missing bucket as a missing file.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import aiohttp

import archiver
from archiver_gcs.client import GOOGLE, LOGIN, OPTIONS, Client

_OWN_OPTIONS = {"kms_key_name", "storage_class"}
_SOFT = "soft-deleted-"
_ALREADY_EXISTS = re.compile(
    r'"message": ?"(?:At least one of the pre-conditions you specified did not hold\.|'
    r'Precondition [Ff]ailed)"'
)


class _PreconditionFailed(archiver.AccessDenied):
    """GCS answered 412."""


class _BadRequest(archiver.AccessDenied):
    """GCS answered 400."""


def _refuse_if_soft_deleted(version: str) -> None:
    if version.startswith(_SOFT):
        raise archiver.AccessDenied(
            "GCS keeps a soft-deleted object, which nobody can read or remove, for the bucket's "
            "retention period; until then an admin can restore it"
        )


def _md5(data: bytes) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


class GcsStorage(archiver.Storage):
    """A prefix in a bucket."""

    allows_processes = True
    required_modules = ("gcsfs",)

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._bucket, _, prefix = url.partition("://")[2].partition("/")
        self._root = prefix.strip("/") + "/" if prefix.strip("/") else ""
        self._options = options
        for name in options.keys() - OPTIONS - _OWN_OPTIONS:
            raise archiver.AccessDenied(
                f"GCS has no option {name!r}; it takes gcsfs's, kms_key_name and storage_class"
            )
        self._client = Client({name: options[name] for name in options.keys() - _OWN_OPTIONS})
        self._objects = f"/storage/v1/b/{quote(self._bucket, safe='')}/o"

    def connect(self) -> None:
        self._client.connect()

    def close(self) -> None:
        self._client.close()

    def put(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        # Overwriting needs the right to delete, which a repeated put must do without.
        there = self._create(key, data, tags)
        if there and there.get("md5Hash") != _md5(data):
            with suppress(archiver.AccessDenied):
                self._upload(key, data, tags, {})

    def put_if_absent(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        self._create(key, data, tags)

    def _create(self, key: str, data: bytes, tags: Mapping[str, str]) -> dict[str, Any] | None:
        """Put an object unless it exists. If it does, return what may be seen of it."""
        try:
            self._upload(key, data, tags, {"ifGenerationMatch": "0"})
        except _PreconditionFailed as refusal:
            # An organisation's policy refuses with 412 too, and even with the same `reason`.
            try:
                there: dict[str, Any] = json.loads(self._request("GET", self._object(key), {}))
            except archiver.NotFound:
                raise refusal from None
            except archiver.AccessDenied:  # this identity may only put, so the words must tell
                if not _ALREADY_EXISTS.search(str(refusal)):
                    raise refusal from None
            else:
                return there
        return None

    def _upload(
        self, key: str, data: bytes, tags: Mapping[str, str], condition: dict[str, str]
    ) -> None:
        resource: dict[str, object] = {
            "name": self._root + key,
            "metadata": {name: value[:256] for name, value in tags.items()},
            "md5Hash": _md5(data),
        }
        if storage_class := self._options.get("storage_class"):
            resource["storageClass"] = storage_class
        body = aiohttp.MultipartWriter("related")
        body.append_json(resource)
        body.append(data, {"Content-Type": "application/octet-stream"})
        query = {"uploadType": "multipart"} | condition
        if kms_key := self._options.get("kms_key_name"):
            query["kmsKeyName"] = kms_key
        self._request("POST", "/upload" + self._objects, query, body)

    def get(self, key: str) -> bytes:
        return self._request("GET", self._object(key), {"alt": "media"})

    def list(self, prefix: str) -> Iterable[str]:
        return self.list_after(prefix, "")

    def list_after(self, prefix: str, start: str) -> Iterator[str]:
        after = {"startOffset": self._root + start} if start > prefix else {}
        for page in self._pages(prefix, **after):
            keys = (item["name"].removeprefix(self._root) for item in page.get("items") or ())
            yield from (key for key in keys if key > start)

    def folders(self, prefix: str) -> Iterator[str]:
        for page in self._pages(prefix, delimiter="/"):
            yield from (folder.split("/")[-2] for folder in page.get("prefixes") or ())

    def delete(self, key: str) -> None:
        try:
            self._request("DELETE", self._object(key), {})
        except archiver.NotFound:
            return

    def old_versions(self, prefix: str) -> Iterator[tuple[str, str]]:
        fields = "items(name,generation,timeDeleted,softDeleteTime),nextPageToken"
        for page in self._pages(prefix, versions="true", fields=fields):
            for item in page.get("items") or ():
                if item.get("timeDeleted", "0001")[:4] != "0001":
                    yield item["name"].removeprefix(self._root), item["generation"]
        try:
            for page in self._pages(prefix, softDeleted="true", fields=fields):
                for item in page.get("items") or ():
                    if item.get("softDeleteTime"):
                        yield item["name"].removeprefix(self._root), _SOFT + item["generation"]
        except _BadRequest:  # the bucket has no soft-delete policy
            return

    def get_version(self, key: str, version: str) -> bytes:
        _refuse_if_soft_deleted(version)
        return self._request("GET", self._object(key), {"alt": "media", "generation": version})

    def delete_version(self, key: str, version: str) -> None:
        _refuse_if_soft_deleted(version)
        with suppress(archiver.NotFound):
            self._request("DELETE", self._object(key), {"generation": version})

    def pinned_options(self) -> Mapping[str, str]:
        return {"endpoint_url": "" if self._client.endpoint == GOOGLE else self._client.endpoint}

    def _object(self, key: str) -> str:
        return f"{self._objects}/{quote(self._root + key, safe='')}"

    def _pages(self, prefix: str, **query: str) -> Iterator[dict[str, Any]]:
        defaults = {"maxResults": "1000", "fields": "items/name,prefixes,nextPageToken"}
        query = defaults | query | {"prefix": self._root + prefix}
        while True:
            page = json.loads(self._request("GET", self._objects, query))
            yield page
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def _request(self, method: str, path: str, query: dict[str, str], body: object = None) -> bytes:
        status, data = self._client.request(method, path, query, body)
        if status < 300:
            return data
        detail = data[:300].decode(errors="replace")
        answer = f"GCS answered {status} to a {method} in {self._bucket}: {detail}"
        if status == 400:
            raise _BadRequest(answer)
        if status == 412:
            raise _PreconditionFailed(answer)
        if status == 404 and not path.endswith(self._objects):
            raise archiver.NotFound(f"no such key in {self._bucket}")
        if status == 404:
            raise archiver.AccessDenied(
                f"the bucket {self._bucket!r} does not exist; check the URL"
            )
        if status == 401:
            raise archiver.AccessDenied(
                f"the Google credentials were refused or have expired; {LOGIN}"
            )
        if (status >= 500 and status != 501) or status in (408, 429):
            raise archiver.StorageError(answer)
        raise archiver.AccessDenied(answer)

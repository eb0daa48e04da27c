"""A storage on gcsfs's session and credentials.

It makes the JSON API's calls itself, since gcsfs retries for a minute on its own, a refusal too,
and reports a missing bucket as a missing file.
"""

import base64
import hashlib
import inspect
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import aiohttp
from fsspec.asyn import sync
from gcsfs.core import GCSFileSystem
from google.auth import exceptions

import archiver

_GOOGLE = "https://storage.googleapis.com"
_LOGIN = "run `gcloud auth application-default login`"
_FILE_SYSTEM_OPTIONS = set(inspect.signature(GCSFileSystem.__init__).parameters) - {
    "self",
    "kwargs",
}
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
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._bucket, _, prefix = url.partition("://")[2].partition("/")
        self._root = prefix.strip("/") + "/" if prefix.strip("/") else ""
        self._options = options
        for name in options.keys() - _FILE_SYSTEM_OPTIONS - _OWN_OPTIONS:
            raise archiver.AccessDenied(
                f"GCS has no option {name!r}; it takes gcsfs's, kms_key_name and storage_class"
            )
        endpoint = options.get("endpoint_url", os.environ.get("STORAGE_EMULATOR_HOST")) or _GOOGLE
        self._endpoint = (endpoint if "://" in endpoint else f"http://{endpoint}").rstrip("/")
        # Left to itself, gcsfs falls back to no credentials. Only an emulator should get that.
        token = "anon" if self._endpoint.startswith("http://") else "google_default"
        passed = {"token": token, "access": "read_write"} | {
            n: options[n] for n in options.keys() - _OWN_OPTIONS
        }
        try:
            self._fs = GCSFileSystem(
                skip_instance_cache=True, **passed | {"endpoint_url": self._endpoint}
            )
        except (exceptions.TransportError, ConnectionError, TimeoutError) as error:
            raise archiver.StorageError(f"cannot reach Google's token server: {error}") from error
        except (exceptions.GoogleAuthError, ValueError, OSError) as error:
            raise archiver.AccessDenied(
                f"no usable Google credentials ({type(error).__name__}); {_LOGIN}"
            ) from error
        self._objects = f"/storage/v1/b/{quote(self._bucket, safe='')}/o"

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
        return {"endpoint_url": "" if self._endpoint == _GOOGLE else self._endpoint}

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
        headers: dict[str, str] = {}
        try:
            self._fs.credentials.apply(headers)
            status, data = sync(self._fs.loop, self._exchange, method, path, query, headers, body)
        except (aiohttp.ClientError, TimeoutError, exceptions.TransportError) as error:
            raise archiver.StorageError(f"cannot reach {self._endpoint}: {error}") from error
        except Exception as error:  # gcsfs wraps a failed refresh in an error of its own
            if (
                isinstance(error.__cause__ or error, exceptions.GoogleAuthError)
                or getattr(error, "code", 0) == 401
            ):
                raise archiver.AccessDenied(
                    f"the Google credentials have expired; {_LOGIN}"
                ) from error
            raise
        if status < 300:
            return bytes(data)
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
                f"the Google credentials were refused or have expired; {_LOGIN}"
            )
        raise (
            archiver.StorageError
            if status >= 500 or status in (408, 429)
            else archiver.AccessDenied
        )(answer)

    async def _exchange(
        self, method: str, path: str, query: dict[str, str], headers: dict[str, str], body: object
    ) -> tuple[int, bytearray]:
        session, parameters = await self._fs._set_session(), self._fs._get_params(query)
        async with session.request(
            method, self._endpoint + path, params=parameters, headers=headers, data=body
        ) as response:
            data = bytearray()
            while len(data) <= archiver.MAX_OBJECT_SIZE and (
                block := await response.content.readany()
            ):
                data += block
            return response.status, data

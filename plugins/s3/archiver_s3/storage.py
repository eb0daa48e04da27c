"""A storage on s3fs's client.

It makes the S3 calls itself, since the file-system methods can report a refusal as an empty
folder, and can create a mistyped bucket.
"""

import base64
import hashlib
import inspect
import logging
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any
from urllib.parse import quote, urlencode

import s3fs
from aiobotocore.session import AioSession
from fsspec.asyn import sync

import archiver
from archiver_s3.errors import http_status, translate

_FILE_SYSTEM_OPTIONS = set(inspect.signature(s3fs.S3FileSystem.__init__).parameters) - {
    "self",
    "kwargs",
}
_OWN_OPTIONS = {"profile", "region", "object_tags"}
_CLIENT_DEFAULTS = {
    "retries": {"total_max_attempts": 1},  # archiver retries, and keeps the deadlines
    "max_pool_connections": 32,
    "read_timeout": 600,
    # Several S3-compatible services reject the newer checksums, so Content-MD5 stands in.
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
}


# It logs, with a traceback, the very errors that it raises.
logging.getLogger("aiobotocore").addHandler(logging.NullHandler())


class S3Storage(archiver.Storage):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._bucket, _, prefix = url.partition("://")[2].partition("/")
        if not re.fullmatch(r"[\w.-]{1,255}", self._bucket):
            raise archiver.AccessDenied(
                "write the URL as s3://BUCKET/PREFIX, with no credentials in it"
            )
        self._root = prefix.strip("/") + "/" if prefix.strip("/") else ""
        self._options = options
        self._has_create_only_put = True
        self._is_unversioned: bool | None = None  # as deletes have shown it
        given = {name: value for name, value in options.items() if not name[:1].isupper()}
        known = _FILE_SYSTEM_OPTIONS | _OWN_OPTIONS
        for name in given.keys() - known:
            nearest = "".join(
                f"; did you mean {near!r}?" for near in get_close_matches(name, known, 1)
            )
            raise archiver.AccessDenied(f"S3 has no option {name!r}{nearest}")
        self._put_options = {name: options[name] for name in options.keys() - given.keys()}
        self._put_options |= given.pop("s3_additional_kwargs", {})
        if given.get("requester_pays"):
            self._put_options["RequestPayer"] = "requester"
        self._profile = given.get("profile", _environment_profile())
        try:
            self._fs = _connect(given)
            self._client = self._fs.s3
        except Exception as error:
            raise translate(error, self._bucket, self._profile) from error
        self._client.meta.events.register("before-send.s3.PutObject", _send_small_body_at_once)
        self._extras = {
            name: self._extras_for(name)
            for name in (
                "PutObject",
                "GetObject",
                "ListObjectsV2",
                "ListObjectVersions",
                "DeleteObject",
            )
        }
        for name in self._put_options.keys() - self._extras["PutObject"].keys():
            raise archiver.AccessDenied(f"S3's PutObject has no parameter {name!r}")

    def _extras_for(self, operation: str) -> dict[str, Any]:
        accepted = self._client.meta.service_model.operation_model(operation).input_shape.members
        chosen = {name: value for name, value in self._put_options.items() if name in accepted}
        return chosen | {"Bucket": self._bucket}

    def put(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        self._run(self._client.put_object, **self._put_request(key, data, tags))

    def put_if_absent(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        if self._has_create_only_put:
            request = self._put_request(key, data, tags)
            try:
                self._run(self._client.put_object, IfNoneMatch="*", **request)
                return
            except archiver.StorageError as error:
                status = http_status(error.__cause__)
                if status == 412:
                    return
                # Not every service has the condition, and some hang up on a body that they refuse.
                self._has_create_only_put = status not in (400, 501)
        self.put(key, data, tags)

    def _put_request(self, key: str, data: bytes, tags: Mapping[str, str]) -> dict[str, Any]:
        request: dict[str, Any] = self._extras["PutObject"] | {
            "Key": self._root + key,
            "Body": data,
        }
        request["ContentMD5"] = base64.b64encode(
            hashlib.md5(data, usedforsecurity=False).digest()
        ).decode()
        # Metadata is ASCII, and 2 KB in all.
        metadata = {name: quote(value, safe="")[:256] for name, value in tags.items()}
        request["Metadata"] = request.get("Metadata", {}) | metadata
        if tags and self._options.get("object_tags"):
            request["Tagging"] = urlencode(
                {name: value.replace("%", "=") for name, value in metadata.items()}
            )
        return request

    def get(self, key: str) -> bytes:
        return self._download(key)

    def get_version(self, key: str, version: str) -> bytes:
        return self._download(key, VersionId=version)

    def _download(self, key: str, **version: str) -> bytes:
        async def download() -> bytes:
            response = await self._client.get_object(
                Key=self._root + key, **version, **self._extras["GetObject"]
            )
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
        after = {"StartAfter": self._root + start} if start > prefix else {}
        for page in self._pages(prefix, **after):
            yield from (item["Key"].removeprefix(self._root) for item in page.get("Contents", ()))

    def folders(self, prefix: str) -> Iterator[str]:
        for page in self._pages(prefix, Delimiter="/"):
            yield from (item["Prefix"].split("/")[-2] for item in page.get("CommonPrefixes", ()))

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
        endpoint: str = self._client.meta.endpoint_url
        is_amazon = re.fullmatch(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com(\.cn)?", endpoint)
        pinned = {"profile": _environment_profile()}
        if "endpoint_url" not in self._options.get("client_kwargs", {}):
            pinned["endpoint_url"] = "" if is_amazon else endpoint
        return pinned

    def close(self) -> None:
        self._run(self._client.close)

    def _pages(self, prefix: str, **request: str) -> Iterator[dict[str, Any]]:
        request |= self._extras["ListObjectsV2"] | {"Prefix": self._root + prefix}
        while True:
            page = self._run(self._client.list_objects_v2, **request)
            yield page
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    def _run(self, call: Callable[..., Awaitable[Any]], **request: Any) -> Any:
        try:
            return sync(self._fs.loop, call, **request)
        except Exception as error:
            raise translate(error, self._bucket, self._profile, request.get("Key")) from error


def _send_small_body_at_once(request: Any, **event: object) -> None:
    """`Expect: 100-continue` costs a round trip, and for an empty body the connection too."""
    # A create-only put is usually refused, and then the round trip spares the body.
    small = 1 << 15 if "If-None-Match" in request.headers else 1 << 20
    if int(request.headers.get("Content-Length", 0)) < small:
        request.headers.pop("Expect", None)


def _environment_profile() -> str:
    return os.environ.get("AWS_DEFAULT_PROFILE") or os.environ.get("AWS_PROFILE") or ""


def _connect(options: Mapping[str, Any]) -> s3fs.S3FileSystem:
    """An option that is present but empty means the default, whatever the environment says."""
    profile, endpoint = options.get("profile"), options.get("endpoint_url")
    variables = {"profile": (None, None, None, None)} if profile == "" else None
    session = AioSession(session_vars=variables, profile=profile or None)
    # No date in a reply is used, and parsing them is most of a listing's time.
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    config = _CLIENT_DEFAULTS | (
        {"ignore_configured_endpoint_urls": True} if endpoint == "" else {}
    )
    region = {"region_name": options["region"]} if options.get("region") else {}
    passed = {name: value for name, value in options.items() if name not in _OWN_OPTIONS} | {
        "session": session,
        "endpoint_url": endpoint or None,
        "config_kwargs": config | options.get("config_kwargs", {}),
        "client_kwargs": region | options.get("client_kwargs", {}),
    }
    return s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False, **passed)

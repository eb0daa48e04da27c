"""Requests to the JSON API, with gcsfs's credentials."""

import inspect
import os
import urllib.request
from collections.abc import Mapping
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from fsspec.asyn import get_loop, sync
from gcsfs.core import GCSFileSystem
from google.auth import exceptions

import archiver

GOOGLE = "https://storage.googleapis.com"
LOGIN = "run `gcloud auth application-default login`"
OPTIONS = set(inspect.signature(GCSFileSystem.__init__).parameters) - {"self", "kwargs"}


class Client:
    """Sends requests, and leaves retries and deadlines to archiver."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        endpoint = options.get("endpoint_url", os.environ.get("STORAGE_EMULATOR_HOST")) or GOOGLE
        self.endpoint = (endpoint if "://" in endpoint else f"http://{endpoint}").rstrip("/")
        self._options = options
        self._session: aiohttp.ClientSession | None = None

    def connect(self) -> None:
        self._authorisation()

    def request(
        self, method: str, path: str, query: dict[str, str], body: object = None
    ) -> tuple[int, bytes]:
        headers = self._authorisation()
        if payer := self._options.get("requester_pays"):
            project = payer if isinstance(payer, str) else self._file_system.project
            query = query | {"userProject": project}
        try:
            answer: tuple[int, bytes] = sync(
                get_loop(), self._exchange, method, path, query, headers, body
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            raise archiver.StorageError(f"cannot reach {self.endpoint}: {error}") from error
        return answer

    def close(self) -> None:
        if session := self._session:
            self._session = None
            sync(get_loop(), session.close)

    @cached_property
    def _file_system(self) -> GCSFileSystem:
        # Left to itself, gcsfs falls back to no credentials. Only an emulator should get that.
        token = "anon" if self.endpoint.startswith("http://") else "google_default"
        passed = {"token": token, "access": "read_write", **self._options}
        return GCSFileSystem(skip_instance_cache=True, **passed | {"endpoint_url": self.endpoint})

    @cached_property
    def _proxy(self) -> str | None:
        """aiohttp's own `trust_env` would also send a password from ~/.netrc."""
        address = urlsplit(self.endpoint)
        if urllib.request.proxy_bypass(address.netloc):
            return None
        return urllib.request.getproxies().get(address.scheme)

    def _authorisation(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        try:
            self._file_system.credentials.apply(headers)
        except Exception as error:
            raise _of_credentials(error) from error
        return headers

    async def _exchange(
        self, method: str, path: str, query: dict[str, str], headers: dict[str, str], body: object
    ) -> tuple[int, bytes]:
        if not self._session:
            settings = {
                "timeout": aiohttp.ClientTimeout(),
                **self._options.get("session_kwargs", {}),
            }
            self._session = aiohttp.ClientSession(**settings)
        url, data = self.endpoint + path, bytearray()
        async with self._session.request(
            method, url, params=query, headers=headers, data=body, proxy=self._proxy
        ) as response:
            while len(data) <= archiver.MAX_OBJECT_SIZE:
                if not (block := await response.content.readany()):
                    break
                data += block
            return response.status, bytes(data)


def _of_credentials(error: BaseException) -> archiver.StorageError:
    cause = error.__cause__ or error  # gcsfs wraps a failed refresh in an error of its own
    is_unreachable = isinstance(cause, exceptions.TransportError | ConnectionError | TimeoutError)
    if is_unreachable or getattr(cause, "retryable", False):
        return archiver.StorageError(f"Google's token server did not answer: {cause}")
    if isinstance(cause, exceptions.RefreshError):
        return archiver.AccessDenied(f"the Google credentials have expired; {LOGIN}")
    return archiver.AccessDenied(f"no usable Google credentials ({type(error).__name__}); {LOGIN}")

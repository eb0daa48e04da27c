"""Azure Blob Storage through adlfs, which would let the environment choose the account."""

import os
from collections.abc import Mapping
from typing import Any

import archiver
from archiver_fsspec.storage import FsspecStorage

_PINNED = "account_url"


class AzureStorage(FsspecStorage):
    """A prefix in a container. Once its account is pinned, nothing goes to any other."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, {name: value for name, value in options.items() if name != _PINNED})
        self._pinned_url = options.get(_PINNED)

    def _open(self) -> tuple[Any, str]:
        fs, root = super()._open()
        if self._pinned_url is not None and self._account_from_environment(fs) not in (
            "",
            self._pinned_url,
        ):
            raise archiver.AccessDenied(
                f"the environment names the Azure account {_address(fs)}, which is not this "
                "destination's; run `archiver push` without AZURE_STORAGE_CONNECTION_STRING or "
                "AZURE_STORAGE_ACCOUNT_NAME, or with this destination's own"
            )
        return fs, root

    def _account_from_environment(self, fs: Any) -> str:
        """Return the account's address; empty if the options and the URL alone decide it."""
        if self._options.get("connection_string"):
            return ""
        is_named = self._options.get("account_name") or ".core.windows.net" in self._url
        if is_named and not os.environ.get("AZURE_STORAGE_CONNECTION_STRING"):
            return ""
        return _address(fs)

    def pinned_options(self) -> Mapping[str, str]:
        with self._connected() as (fs, _):
            if not (address := self._account_from_environment(fs)):
                return {_PINNED: ""}
            # With the name pinned too, a project that only names another account holds nothing up.
            return {_PINNED: address, "account_name": fs.service_client.account_name}

    def put(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        try:
            super().put(key, data, tags)
        except archiver.StorageError as error:
            # A token that may only create refuses a repeat, which has then done no harm.
            if getattr(error.__cause__, "error_code", None) != "UnauthorizedBlobOverwrite":
                raise


def _address(fs: Any) -> str:
    """Leave out the query, which may be a token."""
    return str(fs.service_client.url).partition("?")[0].rstrip("/")

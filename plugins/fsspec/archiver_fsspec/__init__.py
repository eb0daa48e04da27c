"""Any other scheme that fsspec knows: az://, sftp://, webdav:// and so on."""

from collections.abc import Mapping
from typing import Any

import archiver


@archiver.hookimpl(trylast=True)
def archiver_open_storage(url: str, options: Mapping[str, Any]) -> archiver.Storage | None:
    import fsspec

    scheme = url.partition(":")[0]
    if scheme == "memory":
        raise archiver.AccessDenied("memory:// is gone when the process ends; try tmpdir:")
    # A scheme with a plugin of its own is left out even if that is broken: it has safeguards.
    if scheme in ("file", "s3", "s3a", "gs", "gcs") or scheme not in {
        *fsspec.available_protocols(),
        *fsspec.registry,
    }:
        return None
    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        raise archiver.AccessDenied(
            f"{scheme}:// needs a package ({error}); use `archiver plugins install`"
        ) from error
    if scheme in ("sftp", "ssh"):
        from archiver_fsspec.sftp import SftpStorage

        return SftpStorage(url, options)
    if scheme in ("az", "abfs", "abfss"):
        from archiver_fsspec.azure import AzureStorage

        return AzureStorage(url, options)
    from archiver_fsspec.storage import FsspecStorage

    return FsspecStorage(url, options)

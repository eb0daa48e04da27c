"""s3://BUCKET/PREFIX is Amazon S3, or any service with its API."""

from collections.abc import Mapping
from typing import Any

import archiver


@archiver.hookimpl
def archiver_open_storage(url: str, options: Mapping[str, Any]) -> archiver.Storage | None:
    if not url.startswith(("s3://", "s3a://")):
        return None
    from archiver_s3.storage import S3Storage  # slow to import, so only for those who use it

    return S3Storage(url, options)

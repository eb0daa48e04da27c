"""gs://BUCKET/PREFIX is Google Cloud Storage; it needs the gcsfs package."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import archiver


@archiver.hookimpl
def archiver_open_storage(url: str, options: Mapping[str, Any]) -> archiver.Storage | None:
    if not url.startswith(("gs://", "gcs://")):
        return None
    if not find_spec("gcsfs"):
        raise archiver.AccessDenied(
            "gs:// needs the gcsfs package; run `archiver plugins install gcsfs`"
        )
    # Its gRPC paths are slow to load, and need rights that a put-only identity lacks.
    os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    from archiver_gcs.storage import GcsStorage

    return GcsStorage(url, options)

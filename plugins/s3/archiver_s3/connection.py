"""s3fs's client, set up from a destination's options."""

import inspect
import logging
import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import s3fs
from aiobotocore.session import AioSession

import archiver

FROM_ENVIRONMENT = "environment"
_OWN_OPTIONS = {"profile", "region", "credentials", "object_tags"}
_OPTIONS = {*inspect.signature(s3fs.S3FileSystem.__init__).parameters, *_OWN_OPTIONS}
_OPTIONS -= {"self", "kwargs"}
_AMAZON = re.compile(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com(\.cn)?")
_AMAZON_FIPS = re.compile(r"https://s3-fips\.[a-z0-9.-]+\.amazonaws\.com/?")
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


def check_names(options: Mapping[str, Any]) -> None:
    for name in options.keys() - _OPTIONS:
        nearest = "".join(
            f"; did you mean {near!r}?" for near in get_close_matches(name, _OPTIONS, 1)
        )
        raise archiver.AccessDenied(f"S3 has no option {name!r}{nearest}")


def environment_profile() -> str:
    return os.environ.get("AWS_DEFAULT_PROFILE") or os.environ.get("AWS_PROFILE") or ""


def open_file_system(options: Mapping[str, Any]) -> s3fs.S3FileSystem:
    """An option that is present but empty means the default, whatever the environment says."""
    endpoint, config = options.get("endpoint_url"), dict(_CLIENT_DEFAULTS)
    if endpoint == "":
        config["ignore_configured_endpoint_urls"] = True
    elif endpoint:
        config |= {"use_fips_endpoint": False, "use_dualstack_endpoint": False}
        if _AMAZON_FIPS.fullmatch(endpoint):  # any other custom endpoint gets the path style
            config["s3"] = {"addressing_style": "virtual"}
    region = {"region_name": options["region"]} if options.get("region") else {}
    passed = {name: value for name, value in options.items() if name not in _OWN_OPTIONS} | {
        "session": _session(options),
        "endpoint_url": endpoint or None,
        "config_kwargs": config | options.get("config_kwargs", {}),
        "client_kwargs": region | options.get("client_kwargs", {}),
    }
    file_system = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False, **passed)
    file_system.s3.meta.events.register("before-send.s3.PutObject", _send_small_body_at_once)
    return file_system


def _session(options: Mapping[str, Any]) -> AioSession:
    profile = options.get("profile")
    variables = {"profile": (None, None, None, None)} if profile == "" else None
    session = AioSession(session_vars=variables, profile=profile or None)
    # No date in a reply is used, and parsing them is most of a listing's time.
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    if options.get("credentials") == "":  # a project may set keys of its own, as for Bedrock
        session.get_component("credential_provider").remove("env")
    return session


def pinned_options(client: Any, options: Mapping[str, Any]) -> dict[str, str]:
    given, endpoint = options.get("client_kwargs", {}), client.meta.endpoint_url
    has_keys = bool(os.environ.get("AWS_ACCESS_KEY_ID"))
    pinned = {"profile": environment_profile(), "credentials": FROM_ENVIRONMENT if has_keys else ""}
    if "endpoint_url" not in given:
        pinned["endpoint_url"] = "" if _AMAZON.fullmatch(endpoint) else endpoint
    if "region_name" not in given:
        pinned["region"] = client.meta.region_name or ""
    return pinned


def _send_small_body_at_once(request: Any, **event: object) -> None:
    """`Expect: 100-continue` costs a round trip, and for an empty body the connection too."""
    # A create-only put is usually refused, and then the round trip spares the body.
    small = 1 << 15 if "If-None-Match" in request.headers else 1 << 20
    if int(request.headers.get("Content-Length", 0)) < small:
        request.headers.pop("Expect", None)

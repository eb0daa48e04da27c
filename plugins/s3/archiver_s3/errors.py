"""What each of botocore's errors means for the user."""

import shlex
from collections.abc import Mapping
from typing import Any

from botocore import exceptions

import archiver
from archiver_s3.connection import FROM_ENVIRONMENT, environment_profile

_EXPIRED = {
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidToken",
    "TokenRefreshRequired",
    "InvalidTokenId",
}
_WRONG_KEY = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidClientTokenId"}
_PASSING = {
    "RequestTimeout",
    "SlowDown",
    "BadDigest",
    "IncompleteBody",
    "OperationAborted",
    "Throttling",
}
_LOGIN_NEEDED = (
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
    exceptions.CredentialRetrievalError,
)
_BAD_OPTION = (
    exceptions.ProfileNotFound,
    exceptions.ConfigParseError,
    exceptions.ParamValidationError,
    TypeError,
    ValueError,
)


def http_status(error: BaseException | None) -> int | None:
    if not isinstance(error, exceptions.ClientError):
        return None
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500))


def may_be_dropped_header(error: BaseException | None) -> bool:
    if not isinstance(error, exceptions.ClientError):
        return False
    return error.response.get("Error", {}).get("Code") in ("AccessDenied", "SignatureDoesNotMatch")


def translate(
    error: Exception, bucket: str, options: Mapping[str, Any], key: str | None = None
) -> archiver.StorageError:
    if isinstance(error, exceptions.ClientError):
        return _of_answer(error, bucket, options, key)
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        advice = f"run `aws configure`, or {_login(options)}"
        if options.get("credentials") == "":
            advice += f"; to use keys in the environment, give it credentials={FROM_ENVIRONMENT}"
        return archiver.AccessDenied(f"no AWS credentials were found; {advice}")
    if isinstance(error, exceptions.MissingDependencyException):
        return archiver.AccessDenied(
            "these AWS credentials, as from `aws login`, need one more package; "
            "run `archiver plugins install 'botocore[crt]'`"
        )
    if isinstance(error, _LOGIN_NEEDED) or "credentials are still expired" in str(error):
        return archiver.AccessDenied(
            f"the AWS credentials have expired or cannot be had; run {_login(options)}"
        )
    if isinstance(error, _BAD_OPTION):
        return archiver.AccessDenied(f"{error}; check the destination's options")
    return archiver.StorageError(str(error) or type(error).__name__)


def _login(options: Mapping[str, Any]) -> str:
    profile = options.get("profile", environment_profile())
    return f"`aws sso login --profile {shlex.quote(profile)}`" if profile else "`aws sso login`"


def _of_answer(
    error: exceptions.ClientError, bucket: str, options: Mapping[str, Any], key: str | None
) -> archiver.StorageError:
    code, message = (error.response.get("Error", {}).get(name, "") for name in ("Code", "Message"))
    status = http_status(error) or 500
    if code in ("NoSuchKey", "NoSuchVersion"):
        return archiver.NotFound(f"no such key in {bucket}")
    if code == "NoSuchBucket":
        return archiver.AccessDenied(
            f"the bucket {bucket!r} does not exist (NoSuchBucket); check the URL"
        )
    if code in _EXPIRED:
        return archiver.AccessDenied(
            f"the AWS credentials have expired ({code}); run {_login(options)}"
        )
    if code in _WRONG_KEY:
        return archiver.AccessDenied(
            f"the AWS access key was refused ({code}); check the credentials"
        )
    answer = (
        f"S3 answered {status} {code} to {error.operation_name} on {bucket}/{key or ''}: {message}"
    )
    if status == 501:  # the service will never do it
        advice = "; turn off the option object_tags" if options.get("object_tags") else ""
        return archiver.AccessDenied(answer.rstrip(".") + advice)
    if status >= 500 or status in (408, 429) or code in _PASSING:
        return archiver.StorageError(answer)
    advice = "; check this identity's policy, and `user` in the settings"
    return archiver.AccessDenied(answer.rstrip(".") + (advice if code == "AccessDenied" else ""))

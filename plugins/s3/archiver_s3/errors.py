"""What each of botocore's errors means for the user."""

import shlex

from botocore import exceptions

import archiver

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


def translate(
    error: Exception, bucket: str, profile: str, key: str | None = None
) -> archiver.StorageError:
    login = "`aws sso login" + (f" --profile {shlex.quote(profile)}`" if profile else "`")
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return archiver.AccessDenied(
            f"no AWS credentials were found; run `aws configure`, or {login}"
        )
    if isinstance(error, _LOGIN_NEEDED) or "credentials are still expired" in str(error):
        return archiver.AccessDenied(
            f"the AWS credentials have expired or cannot be had; run {login}"
        )
    if isinstance(error, _BAD_OPTION):
        return archiver.AccessDenied(f"{error}; check the destination's options")
    if not isinstance(error, exceptions.ClientError):
        return archiver.StorageError(str(error) or type(error).__name__)

    code, message = (error.response.get("Error", {}).get(name, "") for name in ("Code", "Message"))
    status = http_status(error) or 500
    if code in ("NoSuchKey", "NoSuchVersion"):
        return archiver.NotFound(f"no such key in {bucket}")
    if code == "NoSuchBucket":
        return archiver.AccessDenied(
            f"the bucket {bucket!r} does not exist (NoSuchBucket); check the URL"
        )
    if code in _EXPIRED:
        return archiver.AccessDenied(f"the AWS credentials have expired ({code}); run {login}")
    if code in _WRONG_KEY:
        return archiver.AccessDenied(
            f"the AWS access key was refused ({code}); check the credentials"
        )
    answer = (
        f"S3 answered {status} {code} to {error.operation_name} on {bucket}/{key or ''}: {message}"
    )
    if status >= 500 or status in (408, 429) or code in _PASSING:
        return archiver.StorageError(answer)
    advice = "; check this identity's policy, and `user` in the settings"
    return archiver.AccessDenied(answer.rstrip(".") + (advice if code == "AccessDenied" else ""))

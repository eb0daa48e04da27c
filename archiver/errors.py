"""The errors that users and plugins meet."""


class ArchiverError(Exception):
    """A failure whose message names the cause and, where there is one, the next step."""


class StorageError(ArchiverError):
    """A storage could not do what was asked. Trying again may help."""


class NotFound(StorageError):
    """There is no such object."""


class AccessDenied(StorageError):
    """A refusal that only the user can mend: bad credentials or options, no such bucket."""


class Damaged(ArchiverError):
    """An object that a snapshot needs is missing, corrupt or malformed."""


def describe(error: BaseException) -> str:
    """Return one line on any error."""
    if isinstance(error, ArchiverError):
        text = str(error)
    elif isinstance(error, OSError) and error.strerror:
        text = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    else:
        text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return " ".join(text.split())

"""A team's own `mask_patterns`."""

import re2

from archiver.errors import ArchiverError


def compiled(pattern: str) -> re2._Regexp:
    options = re2.Options()
    options.log_errors = False
    try:
        expression = re2.compile(pattern.encode(), options)
    except re2.error as error:
        cause = error.args[0].decode("utf-8", "replace")
        raise ArchiverError(f"{pattern!r} in mask_patterns is not valid RE2: {cause}") from None
    if expression.fullmatch(b""):
        raise ArchiverError(f"{pattern!r} in mask_patterns matches the empty text")
    return expression

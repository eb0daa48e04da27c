"""Making other people's text safe to store, print or log."""

_ESCAPE_SEQUENCE = r"\x1b\[[0-9;?]*[ -/]*[@-~]|\r(?=\n)"
_CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def well_formed(text: str) -> str:
    """Replace the lone surrogates that UTF-8 cannot hold."""
    return text.encode("utf-8", "replace").decode()


def printable(text: str) -> str:
    """Drop colour codes, and defuse whatever else could drive a terminal."""
    import re

    return re.sub(_CONTROL, "\ufffd", re.sub(_ESCAPE_SEQUENCE, "", text))


def one_line(text: str, width: int = 1000) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def without_credentials(text: str) -> str:
    """Hide the password and the query of each URL in a text."""
    if "@" not in text and "?" not in text:
        return text
    import re

    text = re.sub(r"(://[^\s/:@]*:)\S*@", r"\1***@", text)
    return re.sub(r"(://[^\s?]*\?)[^\s'\"]+", r"\1***", text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} GB"

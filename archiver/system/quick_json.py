"""JSON for the hook. Importing `json` loads `re`, which is a fifth of the hook's time.

These call the C scanner and encoder that `json` itself uses.
"""

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Defaults:
    """The settings that the C scanner reads from its decoder."""

    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_int = int
    parse_float = parse_constant = float


def loads(data: bytes) -> Any:
    try:
        text = data.decode().strip()
        value, end = _json.make_scanner(_Defaults)(text, 0)  # type: ignore[arg-type]
        if end == len(text):
            return value
    except Exception:
        pass  # `json` knows other encodings, and says what is wrong
    import json

    return json.loads(data)


def dumps(value: object) -> str:
    quote = _json.encode_basestring_ascii
    encode = _json.make_encoder(None, repr, quote, None, ": ", ", ", False, False, True)
    return "".join(encode(value, 0))

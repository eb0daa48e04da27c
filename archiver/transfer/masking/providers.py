"""Reading the table of providers' formats in `providers.txt`."""

import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

_ALPHABETS = {"A": "[A-Za-z0-9]", "U": "[A-Za-z0-9_-]", "B": "[A-Za-z0-9+/=]", "H": "[0-9a-f]"}
_INFIX = "…"


class Provider(NamedTuple):
    """One line of providers.txt: the format of a token."""

    name: str
    start: str
    rest: str
    is_infix: bool
    """True if `start` is in the middle of the token."""

    @property
    def hint(self) -> str:
        """The start of `rest`, which is enough to rule out most ordinary text."""
        counted = re.match(r"(\[[^\]]+\])\{([0-9]+)", self.rest)
        return f"{counted[1]}{{{min(int(counted[2]), 8)}}}" if counted else ""


@cache
def table() -> list[Provider]:
    text = (files(__package__) / "providers.txt").read_text("utf-8")
    providers = []
    for line in text.splitlines():
        if line.strip() and not line.startswith("#"):
            name, start, rest = line.split()
            rest = re.sub(r"([AUBH])(?=\{)", lambda letter: _ALPHABETS[letter[1]], rest)
            is_infix = start.startswith(_INFIX)
            providers.append(Provider(name, f"(?:{start.removeprefix(_INFIX)})", rest, is_infix))
    return providers

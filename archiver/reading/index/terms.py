"""What counts as a word, in the index and in what people type."""

import re
import unicodedata
from itertools import pairwise

# Scripts with no spaces between words are indexed by character.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer
    "\u3040-\u30ff\uff66-\uff9f\uac00-\ud7af"  # kana, hangul
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Chinese characters
)
LONGEST_TERM = 64

_WORD = re.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+")
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\W0-9A-Za-z_]+")
_MOST_PARTS = 8  # a word with more is a hash or base64
_ACCENTED = re.compile("[\u00c0-\u024f\u1e00-\u1eff‘’“”]")
_STRAIGHT_QUOTES = {"’": "'", "‘": "'", "“": '"', "”": '"'}
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_SIGNS_TO_SPACES = bytes(code if code > 127 or chr(code).isalnum() else 32 for code in range(256))
_NOT_STARTING_AN_ACCENT = bytes(
    code for code in range(256) if code not in b"\xc3\xc4\xc5\xc6\xc7\xc8\xe1"
)
_MOST_REMEMBERED = 100_000


def tidy(text: str) -> str:
    """Return text as the index keeps it."""
    if "\x1b" in text:
        text = _COLOUR_CODE.sub("", text)
    text = text.replace("\0", " ")
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def without_accents(text: str) -> str:
    """Replace one character by one, so that positions hold."""
    return text if text.isascii() else _ACCENTED.sub(_base_letter, text)


def _base_letter(match: re.Match[str]) -> str:
    return _STRAIGHT_QUOTES.get(match[0]) or unicodedata.normalize("NFD", match[0])[0]


def folded(text: str) -> str:
    """Drop case and accents."""
    return without_accents(text).lower()


def may_have_accents(data: bytes) -> bool:
    return bool(data.translate(None, _NOT_STARTING_AN_ACCENT))


def words_in(text: str) -> list[str]:
    return _WORD.findall(without_accents(text))


def parts_of(word: str) -> list[str]:
    """Return `load`, `Quince` and `2` for `loadQuince2`."""
    return _PART.findall(word)


def is_part_edge(text: str, position: int) -> bool:
    """Tell whether a word, or a part of an identifier, starts or ends at a position."""
    if not 0 < position < len(text) or not _WORD.fullmatch(text, position - 1, position + 1):
        return True
    before, after = text[position - 1], text[position]
    if before.isdigit() != after.isdigit():
        return True
    if not after.isupper():
        return False
    return before.islower() or text[position + 1 : position + 2].islower()


def term(word: str) -> str:
    return word[:LONGEST_TERM].lower()


class _TermCache(dict[bytes, str]):
    """By each run of letters and digits that has been met, the terms that it is indexed under."""

    def __missing__(self, run: bytes) -> str:
        if len(run) > LONGEST_TERM and run.isascii():
            return run[:LONGEST_TERM].decode()
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        if run.isdigit() or (run.isalpha() and (run.islower() or run.istitle())):
            found = run.decode()
        else:
            found = " ".join(map(_with_parts, words_in(run.decode())))
        self[run] = found
        return found


def _with_parts(word: str) -> str:
    parts = parts_of(word)
    if not 1 < len(parts) <= _MOST_PARTS or len(word) > LONGEST_TERM:
        return term(word)
    return " ".join([word, *parts, *map("".join, pairwise(parts))]).lower()


_TERMS = _TermCache()


def terms_in(data: bytes) -> str:
    """Return the terms of a UTF-8 text, with spaces between. SQLite folds their ASCII letters."""
    return " ".join(map(_TERMS.__getitem__, set(data.translate(_SIGNS_TO_SPACES).split())))

"""What counts as a word, in the index and in what people type."""

import re
import unicodedata
from dataclasses import dataclass

# Scripts with no spaces between words are indexed by character, and found as phrases.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer
    "\u3040-\u30ff\uff66-\uff9f\uac00-\ud7af"  # kana, hangul
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Chinese characters
)
_NEEDS_SPACING = re.compile(f"([{_UNSPACED}]+)|[\u2190-\u2bff\ufe0f\U0001f000-\U0001faff]+")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_QUOTES = "\"'`“”‘’「」«»"
_SNIPPET_BEFORE, _SNIPPET_LENGTH = 80, 240


def tidy(text: str) -> str:
    """Return text as the index keeps it."""
    if "\x1b" in text:
        text = _COLOUR_CODE.sub("", text)
    return (
        text.replace("\0", " ")
        if text.isascii()
        else unicodedata.normalize("NFC", text.replace("\0", " "))
    )


def spaced(text: str) -> str:
    """Return text as SQLite's tokenizer must see it."""
    if text.isascii():
        return text
    return _NEEDS_SPACING.sub(lambda match: f" {' '.join(match[1] or '')} ", text)


class _Folding(dict[int, str]):
    def __missing__(self, code: int) -> str:
        base = (
            unicodedata.normalize("NFD", chr(code))[0]
            if code < 0x2000 and code not in range(0x250, 0x1E00)
            else chr(code)
        )
        self[code] = {"’": "'", "‘": "'", "“": '"', "”": '"'}.get(base, base.lower()[0])
        return self[code]


_FOLDING = _Folding()


def folded(text: str) -> str:
    """Drop case and accents, one character for one, so that positions hold."""
    return text.lower() if text.isascii() else text.translate(_FOLDING)


@dataclass(frozen=True)
class Query:
    """Whatever was typed, taken as words that must all appear."""

    words: list[str]

    @classmethod
    def parse(cls, text: str) -> "Query":
        typed = tidy(text.encode("utf-8", "replace").decode()).split()
        # Quotes and a sentence's punctuation around a word are not part of what is sought.
        bare = [word.lstrip(_QUOTES).rstrip(_QUOTES + ",.?!。？") or word for word in typed]
        return cls(list(dict.fromkeys(bare)))

    def expressions(self) -> list[str]:
        """Return FTS5 queries, best first: the words side by side, then anywhere."""
        terms = [spaced(word).replace('"', " ") for word in self.words]
        terms = [term for term in terms if re.search(r"[^\W_]", term)]
        phrases = [" ".join(terms), '" "'.join(terms)] if terms else []
        return [f'"{phrase}"' for phrase in dict.fromkeys(phrases)]

    def accepts(self, text: str) -> bool:
        """Check what the index cannot see: the signs in `c++` or `src/app.py`."""
        signed = [folded(word) for word in self.words if not word.isalnum()]
        haystack = folded(text) if signed else ""
        return all(word in haystack for word in signed)

    def places(self, text: str) -> list[tuple[int, int]]:
        """Return where the words are in a text."""
        words = sorted(map(folded, self.words), key=len, reverse=True)
        edge = "(?<![a-z0-9])"
        pattern = "|".join(
            edge * word[0].isalnum() * word[0].isascii() + re.escape(word) for word in words
        )
        return [match.span() for match in re.finditer(pattern, folded(text))]

    def snippet(self, text: str) -> str:
        text = " ".join(text.split())
        position = folded(text).find(folded(" ".join(self.words)))
        if position < 0 or len(self.words) == 1:
            position = next((start for start, _ in self.places(text)), 0)
        start = max(position - _SNIPPET_BEFORE, 0)
        start = text.find(" ", start, position) + 1 or start if start else 0
        end = start + _SNIPPET_LENGTH
        return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))

"""What was typed, and whether a text has it. There is no query syntax."""

import os
import re
from collections.abc import Iterator
from posixpath import basename

from archiver.agents.rows import Kind
from archiver.errors import ArchiverError
from archiver.reading.index import blocks, terms
from archiver.reading.index.blocks import Passage, Shelf

MAX_WORDS = 200
KINDS = [*(kind.value for kind in Kind), blocks.TITLE]

_QUOTES = "\"'`“”‘’「」«»"
_SNIPPET_BEFORE, _SNIPPET_LENGTH = 80, 240
_HASH = re.compile(r"(?=.*[0-9])(?=.*[a-f])[0-9a-f]{7,}")
_PLURAL_ENDINGS = (("", "s"), ("y", "ies"), *((end, end + "es") for end in "s x z ch sh".split()))


class Word:
    """One typed word. It is found as a word or as parts of an identifier, singular or plural."""

    def __init__(self, typed: str) -> None:
        self._typed, self.folded = typed, terms.folded(typed)
        self._is_hash = bool(_HASH.fullmatch(self.folded))  # people type only its start
        self._forms = _singular_and_plural(self.folded)
        self.stem = _common_start(self._forms)
        """What every text that has the word holds, once it is folded."""

    def expression(self) -> str:
        """Return the FTS5 query for the blocks that may have it; empty if it is only signs."""
        if self._is_hash:
            return f'("{terms.term(self.folded)}"* OR {_all_of(terms.parts_of(self._typed))})'
        clauses = []
        for word in terms.words_in(self._typed):
            forms = self._forms if word.lower() == self.folded else [word]
            choices = [_all_of([form]) for form in forms]
            if len(parts := terms.parts_of(word)) > 1:
                choices.append(_all_of(parts))
            clauses.append(f"({' OR '.join(choices)})")
        return " AND ".join(clauses)

    def places(self, text: str, folded: str) -> Iterator[tuple[int, int]]:
        start = folded.find(self.stem)
        while start >= 0:
            if not self.folded[0].isalnum() or terms.is_part_edge(text, start):
                for form in self._forms:
                    end = start + len(form)
                    may_end = self._is_hash or not form[-1].isalnum()
                    if folded.startswith(form, start) and (
                        may_end or terms.is_part_edge(text, end)
                    ):
                        yield start, end
                        break
            start = folded.find(self.stem, start + 1)


def _all_of(words: list[str]) -> str:
    return "(" + " AND ".join(f'"{terms.term(word)}"' for word in words) + ")"


def _common_start(words: list[str]) -> str:
    start = words[0]
    while not all(word.startswith(start) for word in words):
        start = start[:-1]
    return start


def _singular_and_plural(word: str) -> list[str]:
    forms = [word]
    if word.isascii() and word.isalpha() and len(word) > 2:
        for singular, plural in _PLURAL_ENDINGS:
            if word.endswith(singular):
                forms.append(word.removesuffix(singular) + plural)
            if word.endswith(plural) and not word.endswith("ss") and len(word) > len(plural) + 2:
                forms.append(word.removesuffix(plural) + singular)
    return forms


class Query:
    """Words that must all be in one message, and what else must be true of that message."""

    def __init__(
        self, text: str, kind: str | None = None, tool: str | None = None, file: str | None = None
    ) -> None:
        typed = terms.tidy(text.encode("utf-8", "replace").decode()).split()
        # Quotes and a sentence's punctuation around a word are not part of what is sought.
        bare = [word.lstrip(_QUOTES).rstrip(_QUOTES + ",.?!。？") or word for word in typed]
        if len(bare) > MAX_WORDS or not (bare or kind or tool or file):
            raise ArchiverError(f"give from 1 to {MAX_WORDS} words to search for")
        if kind and kind not in KINDS:
            raise ArchiverError(f"no kind is named {kind!r}; there is: {', '.join(KINDS)}")
        self.words = [Word(word) for word in dict.fromkeys(bare)]
        self._kind, self._tool, self._file = kind, tool, file and _path_ending(file)
        self._phrase = r"[\W_]*".join(re.escape(terms.folded(word)) for word in bare)
        self._side_by_side = re.compile(rf"(?<![a-z0-9]){self._phrase}(?![a-z0-9])")

    @property
    def shelf(self) -> Shelf | None:
        if self._kind:
            return blocks.shelf_of(self._kind)
        return Shelf.TOOLS if self._tool or self._file else None

    def expression(self) -> str:
        clauses = [word.expression() for word in self.words]
        for name in filter(None, [self._tool, basename(self._file or "")]):
            clauses += [_all_of([word]) for word in terms.words_in(name)]
        return " AND ".join(filter(None, clauses))

    def candidates(self, texts: bytes, *, side_by_side: bool) -> list[int]:
        """Return the indexes of a block's texts that may match. Most are ruled out undecoded."""
        stems = [word.stem.encode() for word in self.words]
        is_plain = all(stem.isascii() and b"'" not in stem and b'"' not in stem for stem in stems)
        folded = texts.lower() if is_plain and not terms.may_have_accents(texts) else _folded(texts)
        each = folded.split(blocks.SEPARATOR)
        if side_by_side and is_plain:
            phrase = re.compile(self._phrase.encode())
            return [index for index, text in enumerate(each) if phrase.search(text)]
        return _with_all_of(stems, each)

    def admits(self, passage: Passage) -> bool:
        if self._kind and passage.kind != self._kind:
            return False
        if self._tool and (passage.tool or "").casefold() != self._tool.casefold():
            return False
        return not self._file or any(
            _is_same_file(path, self._file) for path in passage.files or []
        )

    def find(self, text: str) -> tuple[int, bool] | None:
        """Return where a text has the words, and whether they are side by side and as typed."""
        plain = terms.without_accents(text)
        folded = plain.lower()
        starts = []
        for word in self.words:
            if not (place := next(word.places(plain, folded), None)):
                return None
            starts.append(place[0])
        if not starts:
            return 0, True
        phrase = self._side_by_side.search(folded, starts[0])
        return (phrase.start(), True) if phrase else (min(starts), False)

    def places(self, text: str) -> list[tuple[int, int]]:
        """Return where the words are in a text, in order and without overlaps."""
        plain, found = terms.without_accents(text), [(0, 0)]
        for start, end in sorted(
            p for word in self.words for p in word.places(plain, plain.lower())
        ):
            if start >= found[-1][1]:
                found.append((start, end))
        return found[1:]


def _with_all_of(stems: list[bytes], texts: list[bytes]) -> list[int]:
    indexes = list(range(len(texts)))
    for stem in stems:
        indexes = [index for index in indexes if stem in texts[index]]
    return indexes


def _folded(texts: bytes) -> bytes:
    each = texts.decode().split(blocks.SEPARATOR.decode())
    return blocks.SEPARATOR.join(terms.folded(text).encode() for text in each)


def snippet(text: str, position: int) -> str:
    start = max(position - _SNIPPET_BEFORE, 0)
    if start:
        start = text.find(" ", start, position) + 1 or start
    end = start + 8 * _SNIPPET_LENGTH  # indentation shrinks away
    shown = " ".join(text[start:end].split())
    has_more = len(shown) > _SNIPPET_LENGTH or end < len(text)
    return ("…" if start else "") + shown[:_SNIPPET_LENGTH] + ("…" if has_more else "")


def _path_ending(typed: str) -> str:
    path = os.path.expanduser(typed.encode("utf-8", "replace").decode()).replace("\\", "/")
    if path.startswith(("./", "../")):
        path = os.path.abspath(path).replace("\\", "/")
    return terms.tidy(path)


def _is_same_file(recorded: str, wanted: str) -> bool:
    """Either path may be relative to a folder that is not known, so one must end the other."""
    shorter, longer = sorted([terms.tidy(recorded).replace("\\", "/"), wanted], key=len)
    return shorter == longer or longer.endswith("/" + shorter)

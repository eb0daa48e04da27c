"""Tables that fit the terminal."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from archiver.agents.names import is_uuid
from archiver.system.paths import is_absolute
from archiver.system.text import one_line

_GAP = "  "
_COMFORTABLE = {
    "session": 24,
    "title": 32,
    "project": 18,
    "branch": 14,
    "url": 40,
    "takes": 30,
    "projects": 20,
}
"""The columns of free text, and the width to which each is cut before any column is left out."""
_NARROWEST = 8
_ID_START = 8


@dataclass
class _Column:
    """A table's column, and the width that it is given."""

    header: str
    cells: list[str]
    """The header's first."""
    width: int


def lay_out(
    rows: Iterable[Sequence[object]],
    headers: Sequence[str],
    numbers: Collection[str],
    optional: Sequence[str],
    room: int | None,
) -> str:
    texts = [["" if cell is None else one_line(str(cell)) for cell in row] for row in rows]
    columns = []
    for index, header in enumerate(headers):
        cells = [header.upper(), *(row[index] for row in texts)]
        columns.append(_Column(header, cells, max(map(cell_width, cells))))
    if room:
        columns = _fitted(columns, optional, room)
    aligned = ([_aligned(cell, c, c.header in numbers) for cell in c.cells] for c in columns)
    return "\n".join(_GAP.join(line).rstrip() for line in zip(*aligned, strict=True))


def _fitted(columns: list[_Column], optional: Sequence[str], room: int) -> list[_Column]:
    """Shorten ids first, then leave out optional columns, then cut the widest that are left."""
    for column in columns:
        if column.header == "session" and _total_width(each.width for each in columns) > room:
            _shorten_ids(column)
    for header in optional:
        if _total_width(map(_comfortable_width, columns)) > room:
            columns = [column for column in columns if column.header != header]
    for _ in range(_total_width(column.width for column in columns) - room):
        widest = _widest(columns)
        widest.width = max(widest.width - 1, 1)
    return columns


def _total_width(widths: Iterable[int]) -> int:
    return sum(width + len(_GAP) for width in widths) - len(_GAP)


def _comfortable_width(column: _Column) -> int:
    return min(column.width, _COMFORTABLE.get(column.header, column.width))


def _widest(columns: list[_Column]) -> _Column:
    can_give = [each for each in columns if each.header in _COMFORTABLE and each.width > _NARROWEST]
    return max(can_give or columns, key=lambda c: c.width / _COMFORTABLE.get(c.header, _NARROWEST))


def _shorten_ids(column: _Column) -> None:
    """Keep enough of each id to tell it from the others, since its start works as a REF."""
    header, *refs = column.cells
    for length in range(_ID_START, column.width):
        short = [ref[: len(ref) - 36 + length] if is_uuid(ref[-36:]) else ref for ref in refs]
        if len(set(short)) == len(set(refs)):
            column.cells = [header, *short]
            column.width = max(map(cell_width, column.cells))
            return


def _aligned(cell: str, column: _Column, is_number: bool) -> str:
    if column.header == "project" and cell_width(cell) > column.width and is_absolute(cell):
        cell = cut(cell[::-1], column.width)[::-1]  # a path's end says the most
    cell = cut(cell, column.width)
    padding = " " * (column.width - cell_width(cell))
    return padding + cell if is_number else cell + padding


def cut(text: str, room: int) -> str:
    if cell_width(text) <= room:
        return text
    text = text[: room - 1]
    while text and cell_width(text) >= room:
        text = text[:-1]
    return text + "…"


def cell_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return max(int(wcswidth(text)), 0)


def wrap(text: str, room: int) -> list[str]:
    """Break one line of text into several, between words where there are any."""
    lines = []
    while cell_width(text) > room > 1:
        fitting = cut(text, room)[:-1] or text[0]
        end = fitting.rfind(" ", len(fitting) // 2) + 1 or len(fitting)
        lines.append(text[:end].rstrip())
        text = text[end:]
    return [*lines, text]

"""Secrets whose name is elsewhere: in the next field, a table's header, or the tool's call."""

import re

from archiver.transfer.masking import names, values
from archiver.transfer.masking.assignments import ODD_WORD, PHRASE, is_secret_of_kind, kind_of
from archiver.transfer.masking.findings import Secret
from archiver.transfer.masking.syntax import (
    BLANK,
    LINE,
    LINE_END,
    NEXT_LINE,
    QUOTE,
    TEXT,
    VALUE,
    MaskingRule,
    Value,
    plain,
)

_REACH = 300
_VALUE_FIELD = r"""(?i:value|default|<string|--body)|"(?:result|text|SecretString)"""
_NAME_FIELD = re.compile(
    rb"""(?ix) (?: name | key | variable | output | element | selector | label | field | header
    | secret-id | (?:secret|variable)\ set )
    ["']? \ ? [:=>\ ] \s* ["']? (?P<name> [\w\#./:\[\]=\ -]{2,100} )
    | ["'] (?P<key> [\w./-]{2,100} ) ["'] \ ? [:=] \ ? \{ | ^ \ * (?P<block> \w+ ) : \ * $""",
    re.MULTILINE,
)
_OTHER_VALUE = re.compile(rb"""(?i)(?:value|default|result)["']? ?[:=>]|\}""")
_FORM_WORDS = re.compile(rb"(?i)[ _#-]*\b(?:field|input|textbox|box|text)\b.*| --?\w.*")


def _value_field(match: re.Match[bytes]) -> list[Secret]:
    """Find `name: DB_PASSWORD` beside `value: …`, in either order."""
    value, data = Value(match), match.string
    value.cut_at(b"<")
    if not values.is_plainly_a_password(value.text) and not values.is_phrase(value.text):
        return []
    if not value.is_quoted and b'"' in match[0].replace(b'\\"', b""):
        return []  # a JSON number
    before = _OTHER_VALUE.split(plain(data, match.start() - _REACH, match.start() + 1))[-1]
    after = re.split(rb"[}>]|\n *-|\n\n", plain(data, value.full_end, value.full_end + 120))[0]
    fields = [*_NAME_FIELD.finditer(before)][::-1] or [*_NAME_FIELD.finditer(after)][:1]
    for field in fields[:3]:
        name = _FORM_WORDS.sub(b"", field["name"] or field["key"] or field["block"])
        if kind := kind_of(name):
            return value.secret_if(is_secret_of_kind(kind, value))
    return value.secret_if(re.search(rb'"sensitive": true|"random_password"', before + after))


_DATA_LINE = re.compile(
    rf"{QUOTE}?,?{NEXT_LINE}{QUOTE}?[\w.-]+{QUOTE}?: {QUOTE}?([A-Za-z0-9+/=]{{8,}})"
    rf"(?={QUOTE}|{LINE_END}|\Z)".encode()
)


def _kubernetes_secret(match: re.Match[bytes]) -> list[Secret]:
    """Every value in a Secret's data is one, whatever its name."""
    data, position = match.string, match.end()
    found = []
    while line := _DATA_LINE.match(data, position):
        if len(line[1]) % 4 == 0 and values.is_generated(line[1], 8):
            found.append([line.span(1)])
        position = line.end()
    around = plain(data, match.start() - 1000, position + 1000) if found else b""
    return found if re.search(rb'kind"?: "?Secret\b', around) else []


_ROW = re.compile(rf"{NEXT_LINE}({LINE}{{1,2000}}+)".encode())


def _table_column(match: re.Match[bytes]) -> list[Secret]:
    """Find the cells under a header such as `id,email,password`."""
    data, separator = match.string, match[0][:1]
    header = plain(data, match.start() - _REACH, match.start()).rpartition(b"\n")[2]
    column, kind = header.rpartition(b'"')[2].count(separator) + 1, kind_of(match["name"])
    found: list[Secret] = []
    position, width = match.end(), column + match["others"].count(separator)
    while kind and (row := _ROW.match(data, position)):
        position, cells = row.end(), row[1].split(separator)
        if len(cells) == width + 1:
            cell = cells[column].strip(b" `")
            start = row.start(1) + len(separator.join(cells[:column])) + 1
            if values.is_plainly_a_password(cell) and (kind == names.PASSWORD or len(cell) >= 16):
                start = data.index(cell, start)
                found.append([(start, start + len(cell))])
        elif row[1].strip(b"-+=|: "):
            break
    return found


_CALL_ID = re.compile(rb'"(?:tool_use_id|call_id)": ?("[\w-]{1,200}")')
_MAKES_A_SECRET = re.compile(
    rb"openssl rand|/dev/u?random|pwgen|genkey|\bop (?:read|item)|\b(?:go)?pass |randomBytes"
    rb"|\bvault (?:kv )?(?:get|read)|keyring get"
)
_SHOWS_NO_SECRET = re.compile(rb"\bgit |sha[0-9]*sum|md5|\bls |\bfind |\bwc |\bwhich ")


def call_before(data: bytes, position: int) -> bytes:
    """Return the start of the tool call whose result is at a position."""
    row = data.rfind(b"\n", max(position - 20_000, 0), position)
    call_id = _CALL_ID.search(data, max(row, 0), position) if row >= 0 else None
    start = data.rfind(call_id[1], max(row - 200_000, 0), row) if call_id else -1
    if start < 0:
        return b""
    call = data[start : start + 1000].partition(b"\n")[0]
    return plain(call.partition(b'"description"')[0].partition(b"}]")[0], 0, 1000)


def _question_before(data: bytes, position: int) -> bytes:
    """Return the question that the model's last reply ended with, if it is near."""
    text = data.rfind(b'"type":"text","text":"', max(position - 20_000, 0), position)
    reply = data[text:position].partition(b'"}')[0] if text >= 0 else b""
    if not reply.endswith(b"?"):
        return b""
    return re.split(rb"[.!\n] ", plain(reply, len(reply) - 200, len(reply)))[-1]


def _whole_result(match: re.Match[bytes]) -> list[Secret]:
    """A result or a prompt of one word is a secret if one was asked for."""
    if not values.is_plainly_a_password(match["word"]):
        return []
    data, start = match.string, match.start()
    call = call_before(data, start) or _question_before(data, start)
    if _SHOWS_NO_SECRET.search(call):
        return []
    asked = any(map(kind_of, re.findall(rb"[A-Za-z][\w-]+", call))) or _MAKES_A_SECRET.search(call)
    return [[match.span("word")]] if asked else []


RULES = [
    MaskingRule(
        rf"(?:{_VALUE_FIELD}){QUOTE}?(?: *[:=>]| ){BLANK}*",
        rf"{QUOTE}?(?:{ODD_WORD}|{PHRASE})",
        VALUE,
        _value_field,
    ),
    MaskingRule(
        rf"[dD]ata{QUOTE}?:(?: \{{)?",
        rf"{NEXT_LINE}{QUOTE}?[\w.-]+{QUOTE}?: ",
        "",
        _kubernetes_secret,
    ),
    MaskingRule(
        r"(?:,|\| +)(?P<name>[A-Za-z_]*(?i:password|passwd|secret|token|[ _]key))",
        rf"(?:,[A-Za-z]| +\|| *{LINE_END})",
        rf"(?P<others>{LINE}{{0,300}}+)",
        _table_column,
    ),
    MaskingRule(
        r'"(?:content|text|output)": ?"(?: *1(?:\xe2\x86\x92|\\t))?',
        rf'[^\s"\\</]{TEXT}{{7,}}(?:\\n|")',
        rf'(?P<word>{TEXT}{{8,4096}}+)(?:\\n(?: *2(?:\xe2\x86\x92|\\t))?)?"',
        _whole_result,
    ),
]

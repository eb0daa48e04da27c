"""Finding secrets in raw bytes, where line breaks and quotes may be escaped any number of times.

One fast pass finds where a secret could start; a closer look decides and finds its end.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import re2

Stretch = tuple[int, int]

_WORD = r"[A-Za-z0-9]"
_DASHED = r"[A-Za-z0-9_-]"
_TOKENS = {  # how each starts: what follows
    r"(?:AKIA|ASIA|ABIA|ACCA)": r"[A-Z0-9]{16,}",
    r"gh[pousr]_": _WORD + "{12,}",
    r"(?:github_pat_|gl(?:pat|dt|rt|ptt)-|dckr_pat_|pypi-AgE|GOCSPX-|tskey-)": _DASHED + "{16,}",
    r"sk-(?:ant|proj|svcacct|admin|or)-": _DASHED + "{16,}",
    r"(?:sk-|npm_|hf_|gsk_|xai-|pplx-|r8_|ntn_|lin_api_|sbp_|do[opr]_v1_)": _WORD + "{28,}",
    r"(?:[sr]k_(?:live|test)_|whsec_|shp(?:at|ca|pa|ss)_)": _WORD + "{16,}",
    r"(?:xox[abeprs]|xapp)-": r"[A-Za-z0-9-]{16,}",
    r"hooks\.slack\.com/services/": r"[A-Za-z0-9/]{24,}",
    r"AIza": _DASHED + "{30,}",
    r"(?:ya29|hv[sb]|SG)\.": r"[A-Za-z0-9_-]{20,}[A-Za-z0-9_.-]*",
    r"dapi": r"[0-9a-f]{32,}",
    r"AGE-SECRET-KEY-1": r"[A-Z0-9]{16,}",
    r"eyJ": rf"{_DASHED}{{8,500}}\.eyJ[A-Za-z0-9_.-]{{16,}}",
}
_PRIVATE_KEY = r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_URL_USER = r"""://[^\s/:"'\\<>]*:"""
_AUTHORIZATION = r"(?:Bearer|Basic) "
_PASSWORD = r"pass(?:word|wd|phrase)?|pwd|secret"
_NAME = (
    rf"(?:(?i:{_PASSWORD}|token|credentials?|_auth|(?:api|access|account|private|secret|auth"
    r"|signing|encryption|master|license|app|client|subscription)[_.-]?key)|_KEY|[?&]sig)"
)
_SUFFIX = r"(?:[_-][A-Za-z0-9]+|[0-9]+)?"
_QUOTE = r"""(?:\\*["'])"""
_SPACE = r"(?:[ \t]|\\+t)*"
_ASSIGNS = rf"{_QUOTE}?\]?{_SPACE}(?::=|=>|(?:: ?[Ss]tr(?:ing)? ?)?=|:|>){_SPACE}"
_FLAG = r"--(?:password|token|secret|api-key) "

_TOKEN_AT = re.compile("|".join(start + rest for start, rest in _TOKENS.items()).encode())
_PRIVATE_KEY_AT = re.compile(_PRIVATE_KEY.encode())
_URL_PASSWORD = r"""(?:[^\s/"\\<>]|\\+u)"""
_URL_AT = re.compile(rf"{_URL_USER}({_URL_PASSWORD}{{1,500}})@".encode())
_AUTHORIZATION_AT = re.compile(rf"{_AUTHORIZATION}([A-Za-z0-9._~+/=-]{{16,}})".encode())
_ASSIGNMENT_AT = re.compile(
    rf"(?:(?P<name>{_NAME})(?P<suffix>{_SUFFIX})(?P<sign>{_ASSIGNS})|{_FLAG})(?P<quote>{_QUOTE})?".encode()
)
_ESCAPED = rb"""\\++[^\\"'nrt\n]"""
_QUOTED_VALUE = {
    b'"': re.compile(rb'(?:[^"\\\n]|%s){6,4096}' % _ESCAPED),
    b"'": re.compile(rb"""(?:[^"'\\\n]|%s){6,4096}""" % _ESCAPED),
}
_SHELL_VALUE = re.compile(rb"""(?:[^\s"'\\`;]|\\++[u/]){6,4096}""")
_BARE_VALUE = re.compile(
    rb"""(?:[^\s"'\\`;,&<>()\[\]{}]|\\++[u/]){6,4096}+(?![(\[<])|[^\s"\\<]{6,500}(?=</)"""
)
_STARTS_WORD = re.compile(
    rb"(?:[^A-Za-z0-9]|\\[bfnrt]|\\u[0-9a-fA-F]{4}|%[0-9A-F]{2}|\[[0-9;]*m|\A)\Z"
)
_KEY_LINE = re.compile(rb"(-----END)|\\+u[0-9a-fA-F]{4}|\\+[nrt]|((?:[A-Za-z0-9+/=]|\\+/)+)")

_NOT_SECRET_SUFFIX = re.compile(
    rb"(?i)[_-](?:file|path|dir|name|url|uri|id|type|count|limit|len|length|field|env|var|header"
    rb"|prefix|endpoint|arn|ref|at|expiry|regex|re|pattern|label|hint|policy|source|usage)"
)
_PLACEHOLDER = re.compile(
    rb"(?i)\A(?:[<{\[(,:}\]=]|[$%]\w+%?\Z|(?-i:~?\.{0,2}/[A-Z]?[a-z_.-]{2,}/[a-z_.-]{3}))"
    rb"|://|[$#]\{|[$%]\(|\{\{"
    rb"|\.\.\.|\*\*\*|xxxx|your[_ -]|placeholder|redacted"
)
_WORDS = re.compile(
    rb"[_@]*+(?:(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}(?![a-z])|[a-zA-Z](?=[0-9_.-]))"
    rb"[0-9]{0,5}+[_./?!: -]*+)++"
)
_UNSAYABLE = re.compile(rb"[b-df-hj-np-tv-xz]{5}|[A-Z]{6}|[qQ][^uUlL]")
_NO_VALUE = re.compile(
    rb"(?i)(?:pass(?:word|wd)?|secret|token|string|boolean|number|integer|object|undefined"
    rb"|required|optional|unknown|hidden|default|0x[0-9a-f]{1,8})[0-9?]?"
)
_REFERENCE = re.compile(
    rb"(?i)[&*!]?[a-z_][\w?!]*(?:[.:]+[a-z_][\w?!]*)+|[a-z_-]*[_-](?:password|secret|token|key)s?"
)


@cache
def _possible_starts() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = 32 << 20
    options.never_capture = True
    tokens = [start + re.sub(r"\{\d+,\d*\}.*", "{8}", rest) for start, rest in _TOKENS.items()]
    assignment = rf"""(?:{_NAME}{_SUFFIX}{_ASSIGNS}|{_FLAG}){_QUOTE}?[^\s"',]{{4}}"""
    url = rf"{_URL_USER}{_URL_PASSWORD}+@"
    starts = [*tokens, _PRIVATE_KEY, url, _AUTHORIZATION + r"[A-Za-z0-9._~+/=-]{8}", assignment]
    return re2.compile("|".join(starts).encode(), options)


def find(data: bytes) -> Iterator[list[Stretch]]:
    """Yield each secret, in order, as the stretches of bytes that make it up."""
    search, position = _possible_starts().search, 0
    while match := search(data, position):
        start = match.start()
        if stretches := _secret_at(data, start):
            yield stretches
        position = stretches[-1][1] if stretches else start + 1


def _secret_at(data: bytes, start: int) -> list[Stretch]:
    if match := _PRIVATE_KEY_AT.match(data, start):
        return _key_lines(data, match.end())
    if match := _URL_AT.match(data, start):
        return [] if _PLACEHOLDER.search(match[1]) else [match.span(1)]
    if match := _ASSIGNMENT_AT.match(data, start):
        return _assigned_value(data, match)
    if not _starts_word(data, start):
        return []
    if match := _AUTHORIZATION_AT.match(data, start):
        return [match.span(1)] if _is_random(match[1]) else []
    match = _TOKEN_AT.match(data, start)
    return [match.span()] if match else []


def _starts_word(data: bytes, start: int) -> bool:
    return bool(_STARTS_WORD.search(data[max(start - 12, 0) : start]))


def _key_lines(data: bytes, start: int) -> list[Stretch]:
    """Find a private key's lines among line numbers, diff marks, quotes and escapes."""
    long_runs: list[Stretch] = []
    short_runs: list[Stretch] = []
    for match in _KEY_LINE.finditer(data, start, start + (32 << 10)):
        if match.start() - (long_runs[-1][1] if long_runs else start) > 200:
            break
        if match[1]:  # the last line is shorter than the rest
            return long_runs + short_runs if long_runs else []
        run = match[2] or b""
        if len(run) >= 40 or (len(run) >= 16 and _is_random(run)):
            long_runs.append(match.span())
            short_runs.clear()
        elif len(run) > 1 and not run.isdigit() and run not in (b"true", b"false", b"null"):
            short_runs.append(match.span())
    return long_runs


def _assigned_value(data: bytes, match: re.Match[bytes]) -> list[Stretch]:
    name, suffix, sign = match["name"] or match[0][2:], match["suffix"] or b"", match["sign"] or b""
    quote, start = (match["quote"] or b"")[-1:], match.start()
    if _NOT_SECRET_SUFFIX.fullmatch(suffix) or (b'"' in sign and b":" in sign and not quote):
        return []  # the second is a JSON number or constant
    in_shell = sign == b"=" and name.isupper()
    pattern = _QUOTED_VALUE[quote] if quote else _SHELL_VALUE if in_shell else _BARE_VALUE
    if not (found := pattern.match(data, match.end())) or _PLACEHOLDER.search(value := found[0]):
        return []
    is_password = bool(re.fullmatch(_PASSWORD.encode(), name.strip().lower())) and not suffix
    if name.lower() in (b"pass", b"pwd"):  # as in "bypass", a test's PASS:, and the shell's PWD
        is_verdict = b":" in sign and not quote
        if not is_password or is_verdict or value[:1] == b"/" or not _starts_word(data, start):
            return []
    if _NO_VALUE.fullmatch(value) or (sign == b":" and data[start - 1 : start] == b":"):
        return []  # the second is part of a cloud resource's name
    if is_password and in_shell:
        secret = True
    elif b" " in value:
        secret = False
    elif is_password:
        secret = _is_random(value) or _could_be_password(value, literal=bool(quote))
    else:
        secret = _is_random(value) and len(value) >= (8 if in_shell and name != b"_KEY" else 12)
    return [found.span()] if secret else []


def _is_random(value: bytes) -> bool:
    """Tell generated text from words, names and numbers."""
    if len(value) < 8 or value.isdigit() or not re.search(rb"[A-Za-z]", value):
        return False
    pieces = re.findall(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", value)
    has_digit = any(piece.isdigit() for piece in pieces)
    if not _WORDS.fullmatch(value):
        is_choppy = len(pieces) > 3 and len(value) < 3 * len(pieces)
        return is_choppy or (not re.search(rb"[.(\[]", value) and (has_digit or len(value) >= 16))
    is_one_case = value.isupper() or value.islower()
    if is_one_case or len(value) < 16 or b"." in value:
        return len(value) >= 16 and value.isalnum()
    return len(value) < 4 * len(pieces) or bool(_UNSAYABLE.search(value))


def _could_be_password(value: bytes, *, literal: bool) -> bool:
    """People's passwords are often words. Unquoted, so is code, so a digit or a sign must show."""
    has_sign = re.search(rb"[0-9#@%^+]|[!$*].", value)
    return not _REFERENCE.fullmatch(value) and (literal or bool(has_sign))

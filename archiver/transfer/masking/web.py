"""Secrets in URLs, connection strings, headers and cookies."""

import re

from archiver.transfer.masking import values
from archiver.transfer.masking.findings import Secret
from archiver.transfer.masking.syntax import (
    BLANK,
    LINE,
    QUOTE,
    TEXT,
    MaskingRule,
    plain,
    starts_word,
)

_USER = r"""[^\s/:@"'\\<>]"""
_PASSWORD = r"""(?:[^\s/"\\<>]|\\+u)"""
_TOKEN = r"[A-Za-z0-9._~+/=%-]"


def _password_in_url(match: re.Match[bytes]) -> list[Secret]:
    found = [[match.span("user")]] if values.is_generated(match["user"], 20) else []
    password = match["password"]
    is_port = password and re.match(rb"[0-9]+,", password)
    is_variable = password and re.fullmatch(rb"[A-Z]+(?:_[A-Z]+)+", password)
    if (
        password
        and len(password) >= 4
        and not (is_port or is_variable)
        and not values.is_placeholder(password)
    ):
        found.append([match.span("password")])
    return found


def _token(match: re.Match[bytes]) -> list[Secret]:
    return [[match.span("token")]] if values.is_generated(match["token"]) else []


def _credentials(match: re.Match[bytes]) -> list[Secret]:
    return _token(match) if starts_word(match.string, match.start()) else []


def _password(match: re.Match[bytes]) -> list[Secret]:
    return [[match.span("token")]] if values.is_plainly_a_password(match["token"]) else []


_COOKIE = re.compile(rf"[=\t]({_TOKEN}[A-Za-z0-9._~+/=%:|-]{{11,}})".encode())


def _cookies(match: re.Match[bytes]) -> list[Secret]:
    cookies = _COOKIE.finditer(match.string, *match.span("cookies"))
    return [[cookie.span(1)] for cookie in cookies if values.is_generated(cookie[1], 16)]


_URL_PART = re.compile(rb"[A-Za-z0-9_-]{16,}")


def _secret_path(match: re.Match[bytes]) -> list[Secret]:
    """Whoever has a webhook's address, or a link to reset a password, may use it."""
    before = plain(match.string, match.start() - 200, match.start("path"))
    if not re.search(rb"https?://[^\s\"'<>]*\Z", before) or re.search(
        rb"github\.com|docs\.", before
    ):
        return []
    parts = _URL_PART.finditer(match.string, *match.span("path"))
    return [[part.span()] for part in parts if values.is_generated(part[0], 16)]


_BEFORE_AT = re.compile(rb"""\w:([^\s"'\\:]{6,200})\Z""")


def _password_before(match: re.Match[bytes]) -> list[Secret]:
    found = _BEFORE_AT.search(match.string, max(match.start() - 200, 0), match.start())
    return [[found.span(1)]] if found and values.could_be_a_password(found[1]) else []


RULES = [
    MaskingRule(
        "://",
        rf"(?:{_USER}*:{_PASSWORD}+|{_USER}{{20,}})@",
        rf"(?P<user>{_USER}{{0,300}}+)(?::(?P<password>{_PASSWORD}{{1,500}}))?@",
        _password_in_url,
    ),
    MaskingRule(r"@(?:tcp|unix)\(", "", "", _password_before),
    MaskingRule(r"jdbc:oracle:[a-z]+:\w+/", "", rf"(?P<token>{TEXT}{{8,100}})@", _password),
    # A line of ~/.pgpass.
    MaskingRule(
        r":(?:[56][0-9]{3}|\*):[\w*-]+:\w[\w.-]*:",
        "",
        rf"(?P<token>{TEXT}{{8,200}}+)",
        _password,
    ),
    MaskingRule("(?:Bearer|Basic) ", f"{_TOKEN}{{12}}", f"(?P<token>{_TOKEN}++)", _credentials),
    MaskingRule(
        r"(?:[?&;]|\\u0026)(?i:sig|[a-z-]*signature|code|appid|hmac|sid|jsessionid|session(?:_?id)?)=",
        f"{_TOKEN}{{16}}",
        f"(?P<token>{_TOKEN}++)",
        _token,
    ),
    MaskingRule(
        rf"(?i:cookies?){QUOTE}?(?:{BLANK}*[:=,]| ){BLANK}*{QUOTE}?| -b {QUOTE}?",
        r"[\w.-]+=",
        rf"(?P<cookies>{LINE}{{1,8192}}+)",
        _cookies,
    ),
    # A line of a cookie jar, or a session's cookie by its usual name.
    MaskingRule(
        r"(?:TRUE|FALSE)(?:\\+t|\t)[0-9]+(?:\\+t|\t)[\w.-]+(?:\\+t|\t)"
        r"|(?i:sess(?:ion)?_?id|connect\.sid|_session)=",
        f"{_TOKEN}{{16}}",
        f"(?P<token>{_TOKEN}{{16,}}+)",
        lambda match: [] if _is_uuid(match["token"]) else _token(match),
    ),
    MaskingRule(
        r"(?i:hooks?[a-z0-9]*[./]|reset[a-z_-]*/|magic[a-z_-]*/|infura\.io/|alchemy\.com/|quiknode\.pro/)",
        rf"{TEXT}*[A-Za-z0-9_-]{{16}}",
        r"""(?P<path>[^\s"'\\?<>]{16,1000}+)""",
        _secret_path,
    ),
]


def _is_uuid(text: bytes) -> bool:
    """An agent's own session has one, and it is no secret."""
    return len(text) == 36 and text.count(b"-") == 4

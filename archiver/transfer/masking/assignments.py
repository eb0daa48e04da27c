"""Secrets that follow their name: in settings, code, headers, tables and sentences."""

import re
import string
from collections.abc import Callable
from functools import lru_cache

from archiver.transfer.masking import names, values
from archiver.transfer.masking.findings import Secret
from archiver.transfer.masking.syntax import (
    BLANK,
    COLOUR,
    LINE_END,
    NEXT_LINE,
    QUOTE,
    TEXT,
    VALUE,
    MaskingRule,
    Value,
    plain,
)

_TAIL = rf"s?{COLOUR}*(?:[A-Z0-9_.-][A-Za-z0-9_.-]*)?"
_WHOLE_WORD_TAIL = r"(?:[0-9_.-][A-Za-z0-9_.-]*)?"
_PASSWORD = r"(?i:pass(?:word|wd|phrase|code)?|pwd|secret|mnemonic|phrase|psk)|Pw"
_KEY = r"(?i:token|key|cred(?:ential)?|auth(?:orization)?|salt|pepper|jwt|seed|bearer)"
PASSWORD_NAME = f"(?:(?:{_PASSWORD}){_TAIL}|[_.-](?i:pw|pin){_WHOLE_WORD_TAIL})"
KEY_NAME = f"(?:(?:{_KEY}){_TAIL}|[_.-](?i:pat){_WHOLE_WORD_TAIL})"
NAME = f"(?:{PASSWORD_NAME}|{KEY_NAME})"

_NAME_END = rf"{COLOUR}*{QUOTE}?{COLOUR}*\]?\**"
_TYPE = r"(?:: ?&?(?:'static )?| )(?:[Ss]tr(?:ing)?\??|bytes|SecretStr|Optional\[str\]) ?"
_SIGN = rf"(?:{_TYPE}=|:=|=>|[?!=]?==?|:|>)\**"
_BLOCK = rf"(?:[|>(][+-]?)?{NEXT_LINE}"
_WRAPPER = r"(?:\[\]byte|Buffer\.from|String::from|SecretStr|Some)\("
_ASSIGNS = rf"{_NAME_END}{BLANK}*{_SIGN}{BLANK}*(?:{_BLOCK}|{_WRAPPER})?"
_SCHEME = r"(?:(?i:bearer|basic|token|bot|api-?key|key|oauth|ssws) )"
_TOKEN_CHARACTER = r"[A-Za-z0-9_+/=~:%|.-]"
# What an ordinary word or name lacks: a digit, a sign, or an odd mix of cases.
_ODD = r"(?:[0-9#@%^&!]|[a-z][A-Z][A-Z]|[a-z][A-Z][a-z][A-Z]|[A-Z][A-Z][a-z][A-Z])"
ODD_WORD = rf"(?:{TEXT}{{4,}}{_ODD}|{TEXT}*{_ODD}{TEXT}{{4}})"
PHRASE = "[a-z]+(?:-[a-z]+){3}"
_GENERATED = (
    rf"(?:{_TOKEN_CHARACTER}{{6,}}{_ODD}|{_TOKEN_CHARACTER}*{_ODD}{_TOKEN_CHARACTER}{{6}}"
    rf"|{_TOKEN_CHARACTER}*(?:[a-z]{{16}}|[A-Z]{{14}})|[A-Za-z]{{20}})"
)

_NAME_CHARACTERS = (string.ascii_letters + string.digits + "_.-").encode()
_ENDS_LINE = re.compile(rf"{BLANK}*(?:{LINE_END}|\"|#|\Z|\\+u0000|\0)".encode())
_UNESCAPED_QUOTE = re.compile(rb'(?<!\\)"')


@lru_cache(4096)
def kind_of(name: bytes) -> str | None:
    return names.kind_of(name.decode("latin-1"))


@lru_cache(4096)
def _words_of(name: bytes) -> list[str]:
    return names.words_of(name.decode())


class _Name:
    """The whole name whose keyword a rule's group `name` matched, and the text before it."""

    def __init__(self, match: re.Match[bytes]) -> None:
        text = plain(match.string, match.start() - 64, match.end("name"))
        self.before = text.rstrip(_NAME_CHARACTERS)
        self.text = text[len(self.before) :]
        self.words = _words_of(self.text)
        # The word before it counts too, as in `public key`.
        word_before = self.before.removesuffix(b" ")[-12:].rpartition(b" ")[2]
        is_phrase = self.before.endswith(b" ") and word_before.isalpha()
        self.kind = kind_of(self.text) and kind_of(
            word_before + b" " + self.text if is_phrase else self.text
        )

    @property
    def is_variable(self) -> bool:
        return self.text.isupper()

    @property
    def names_a_password(self) -> bool:
        return names.kind_of(self.words[-1]) == names.PASSWORD and not self.is_vague

    @property
    def is_vague(self) -> bool:
        """True for a name that as often stands for something else."""
        alone = len(self.words) == 1 and self.words[0].removesuffix("s")
        return alone in ("key", "pass", "pas", "pwd", "pin", "seed", "salt", "auth", "phrase", "pw")


def _assigned(match: re.Match[bytes]) -> list[Secret]:
    name, value, sign = _Name(match), Value(match), match["sign"]
    if not name.kind or (not value.is_quoted and _UNESCAPED_QUOTE.search(sign)):
        return []  # the second is a JSON number or constant
    if name.before.endswith((b"?", b"&")):
        value.cut_at(b"&#")
        return value.secret_if(_is_secret_parameter(name, value))
    if name.before.endswith(b":") and sign == b":":  # part of a cloud resource's name
        return []
    if b"==" in sign or b"!=" in sign:
        return value.secret_if(value.is_quoted and is_secret_of_kind(name.kind, value))
    is_element = b">" in sign and not re.search(rb"=>|: *>", sign)
    if is_element and not re.search(rb"<(?:\w+:)?\Z", name.before):
        return []
    if name.before.endswith(b";") or is_element:
        value.cut_at(b";<")
    if b"secret" in name.text.lower() or name.kind == names.PASSWORD:
        return value.secret_if(_is_password(name, value, match))
    return value.secret_if(_is_key(name, value))


def _is_secret_parameter(name: _Name, value: Value) -> bool:
    if name.kind == names.PASSWORD:
        return len(value.text) >= 6 and not values.is_placeholder(value.text)
    return values.is_generated(value.text) and not values.is_code(value.text)


def _is_key(name: _Name, value: Value) -> bool:
    value.cut_at(b",;&()[]{}<>")
    if name.is_vague and not name.is_variable and not _is_mixed_case_noise(value.text):
        return False
    if not value.is_quoted and not name.is_variable and values.is_code(value.text):
        return False
    return values.is_generated(value.text, 10 if name.is_variable else 12)


def _is_mixed_case_noise(text: bytes) -> bool:
    """Ids, hashes and names, which are what a bare `key` mostly holds, are in one case."""
    return len(text) >= 16 and not (text.islower() or text.isupper())


def _is_password(name: _Name, value: Value, match: re.Match[bytes]) -> bool:
    text, sign = value.text, plain(match["sign"], 0, len(match["sign"]))
    if len(text) < 6 or values.is_placeholder(text):
        return False
    is_chosen = name.kind == names.PASSWORD or name.words[-1] == "secret"
    is_setting = name.is_variable and sign == b"=" and is_chosen and not name.is_vague
    if value.is_quoted:
        return is_setting or _is_quoted_password(name, text)
    if is_setting:
        value.text = match.string[value.start : value.full_end].rstrip(b",;")
        return not (b"." in text and values.is_code(text))
    if name.is_vague and sign.strip() == b":" and name.is_variable:  # a test's verdict
        return False
    if _fills_its_line(name, value, match.string):
        return _is_unquoted_password(name, text)
    return values.is_plainly_a_password(text) and _is_one_token(text)


def _is_quoted_password(name: _Name, text: bytes) -> bool:
    if name.names_a_password:
        return values.could_be_a_password(text)
    return values.is_plainly_a_password(text) or values.is_phrase(text)


def _fills_its_line(name: _Name, value: Value, data: bytes) -> bool:
    starts_line = re.search(rb'(?:\A|[\n"\s]|\xe2\x86\x92)[+-]?\Z', name.before)
    ends_line = len(value.text) <= 256 and _ENDS_LINE.match(data, value.full_end)
    return bool(starts_line and ends_line) and data[value.full_end - 1] not in b",;"


def _is_unquoted_password(name: _Name, text: bytes) -> bool:
    """Judge the rest of a line of YAML, of properties, or of code."""
    if values.is_code(text) or re.search(rb"[,;][\w.]{4,}=[\w.(]", text):
        return False
    if not name.names_a_password:
        return values.is_plainly_a_password(text) or values.is_phrase(text)
    return values.is_phrase(text) or (
        bool(re.search(rb"[0-9#@%^+]|[!$*&].|[A-Z].*[A-Z]", text))
        and bool(re.search(rb"[A-Za-z]", text))
    )


def _is_one_token(text: bytes) -> bool:
    """Minified code has no spaces, so a value there runs on into the next statement."""
    return not re.search(rb"[,;{(\[]|\|\||&&|\.[a-z]{3}", text) or (
        len(text) <= 32 and values.is_generated(text)
    )


def _given(match: re.Match[bytes]) -> list[Secret]:
    """Judge a value that is only near its name, so that it must look like a secret by itself."""
    name, value = _Name(match), Value(match)
    if not name.kind or (not value.is_quoted and _UNESCAPED_QUOTE.search(match["sign"])):
        return []
    if not kind_of(b" ".join([name.text, *match["sign"].split()[:1]])):  # as in "key fingerprint"
        return []
    is_in_a_list = b"," in match["sign"] and not re.search(rb"""\(\s*["'`]\Z""", name.before)
    if is_in_a_list and not name.text.startswith(b"--"):
        return []
    value.cut_at(b"}|" if b":" in match["sign"] else b"|")
    is_qualified = re.search(rb"(?i)(?:api|access|secret|license|unseal|private) \Z", name.before)
    if name.is_vague and not (is_qualified or _is_mixed_case_noise(value.text)):
        return []
    is_login = b" /" in match["sign"]  # as in "the credentials are ada / …"
    return value.secret_if(is_secret_of_kind(names.PASSWORD if is_login else name.kind, value))


def is_secret_of_kind(kind: str, value: Value) -> bool:
    if kind == names.PASSWORD:
        is_phrase = value.is_quoted and len(value.text) >= 20 and values.is_phrase(value.text)
        return is_phrase or values.is_plainly_a_password(value.text)
    return values.is_generated(value.text, 16) and not re.search(rb"[(){}<>,;]|/\w+\.", value.text)


def _named(
    name: str, sign: str, hint: str, secrets: Callable[[re.Match[bytes]], list[Secret]]
) -> MaskingRule:
    start = f"(?P<name>{name})(?P<sign>{sign})"
    return MaskingRule(start, hint, VALUE, secrets)


# getenv("NAME", "…"), NAME || "…", setPassword("…"), ${NAME:-…} and the like.
_DEFAULT = (
    rf"{QUOTE}?(?:[)\]] ?)?{BLANK}*(?:,|\|\||\?\?|\?:|or |\(|\{{|\.unwrap_or\(){BLANK}*"
    rf"(?:{NEXT_LINE})?(?:default ?[=:] ?)?"
)
# password …, | token | …, the password for the shop is …
_SENTENCE = (
    rf"{QUOTE}?\**(?: [0-9]:|(?: [A-Za-z`'(][A-Za-z0-9`'_.@)-]*){{0,5}}"
    r"(?: is| was| to| as| be|:| /):?"
    rf"|{BLANK}+(?:\||\xe2\x94\x82|-))?\**{BLANK}+\**"
)

RULES = [
    _named(PASSWORD_NAME, _ASSIGNS, rf"""[bru]?{QUOTE}?[^\s"'\\][^\s']{{3}}""", _assigned),
    _named(
        KEY_NAME,
        rf"{_ASSIGNS}(?:{QUOTE}?{_SCHEME})?",
        rf"[bru]?{QUOTE}?{_GENERATED}",
        _assigned,
    ),
    _named(NAME, _DEFAULT, rf"[bru]?{QUOTE}{ODD_WORD}", _given),
    _named(NAME, ":[-=]?", rf"{TEXT}*[0-9]{TEXT}*\}}", _given),
    _named(NAME, _SENTENCE, rf"{QUOTE}?(?:{ODD_WORD}|{PHRASE})", _given),
]

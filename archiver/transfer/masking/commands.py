"""Secrets that a command or a function takes by position, or after a flag of one letter."""

import re

from archiver.transfer.masking import values
from archiver.transfer.masking.findings import Secret
from archiver.transfer.masking.syntax import (
    LINE,
    QUOTE,
    TEXT,
    VALUE,
    MaskingRule,
    Value,
    starts_word,
)

_ANYTHING = rf"(?:(?:(?![|;]|&&){LINE}){{0,300}}? )??"
_ARGUMENT = rf"{TEXT}+ "

# A command, and what stands between it and its secret.
_COMMANDS = {
    "mysql(?:dump|admin)?|mariadb|7z|unrar": rf"{_ANYTHING}-p",
    "sshpass|login|mongo(?:sh|dump|restore)?|useradd|ipmitool": rf"{_ANYTHING}-p ?",
    "sqlcmd|bcp|zip|mosquitto_[ps]ub|ipmitool": rf"{_ANYTHING}-P ?",
    "redis-cli|valkey-cli": rf"{_ANYTHING}-a ",
    "ldap[a-z]+|add-(?:generic|internet)-password": rf"{_ANYTHING}-w ",
    "ssh-keygen": rf"{_ANYTHING}-[NP] ",
    "openssl": rf"{_ANYTHING}(?:-[kK] |pass:)",
    "secret set": rf"{_ARGUMENT}(?:-b |--body[ =])?",
    "htpasswd": rf"-[a-zA-Z]*b[a-zA-Z]* (?:{_ARGUMENT}){{1,2}}(?={TEXT}+(?!{TEXT}| {TEXT}))",
    "vault login|wandb login|operator unseal|add_user [a-z_]+": "",
    "(?i:identified (?:with [a-z0-9_]+ )?by)": "",
    "sqlplus|expdp|impdp": rf"{_ANYTHING}\w+/",
}


def _argument(match: re.Match[bytes]) -> list[Secret]:
    value = Value(match)
    if match[0].startswith((b"sqlplus", b"expdp", b"impdp")):
        value.cut_at(b"@")
    is_password = values.is_plainly_a_password(value.text) or (
        value.is_quoted and len(value.text) >= 6 and values.could_be_a_password(value.text)
    )
    return value.secret_if(is_password and starts_word(match.string, match.start()))


def _user_and_password(match: re.Match[bytes]) -> list[Secret]:
    """In `curl -u USER:PASSWORD`, a key may stand in for the user."""
    if values.is_generated(match["user"], 20):
        return [[match.span("user")]]
    password = match["password"]
    is_password = len(password) >= 6 and password != match["user"] and not password.isdigit()
    return (
        [[match.span("password")]] if is_password and values.could_be_a_password(password) else []
    )


def _piped(match: re.Match[bytes]) -> list[Secret]:
    value = Value(match)
    if b"chpasswd" in match[0] and b":" in value.text:
        user, _, value.text = value.text.partition(b":")
        value.start += len(user) + 1
    return value.secret_if(values.is_plainly_a_password(value.text))


def _last_argument(match: re.Match[bytes]) -> list[Secret]:
    value = Value(match)
    return value.secret_if(value.is_quoted and values.is_plainly_a_password(value.text))


_READS_A_SECRET = r"(?i:pass|secret|token|login|sudo -S|key|\.env add)"
_TAKES_A_PASSWORD = (
    r"(?:[Ll]ogin|[Aa]uth(?:enticate)?(?: ?= ?)?|getConnection|Credentials?"
    r"|jwt\.(?:sign|verify|encode|decode)|createHmac|signIn[A-Za-z]*|\.fill)\("
)

RULES = [
    *(
        MaskingRule(f"(?:{command}) ", r"[-A-Za-z0-9'\\]", f"{between}{VALUE}", _argument)
        for command, between in _COMMANDS.items()
    ),
    MaskingRule(
        rf" (?:-[uUa]|--(?:proxy-)?user|--auth)[ =]{QUOTE}?",
        rf"{TEXT}+[:%]",
        r"""(?P<user>\w[^\s"'\\:%]{0,200}+)[:%](?P<password>[^\s"'\\]{0,200}+)""",
        _user_and_password,
    ),
    MaskingRule(
        rf"(?:echo|printf) (?:-n |{QUOTE}?%s{QUOTE}? )?",
        rf"{QUOTE}?{TEXT}{{8,}}{QUOTE}? ?[|>]",
        rf"{VALUE} ?[|>]{LINE}{{0,120}}?(?:{_READS_A_SECRET}|base64(?! -[dD-]))",
        _piped,
    ),
    MaskingRule(
        _TAKES_A_PASSWORD,
        rf"[^()\n]*, ?{QUOTE}{TEXT}{{8}}",
        rf"(?:(?![()]){LINE}){{1,200}}?, ?(?={QUOTE}{TEXT}+{QUOTE}(?:\)|, ?(?:\{{|alg))){VALUE}",
        _last_argument,
    ),
]

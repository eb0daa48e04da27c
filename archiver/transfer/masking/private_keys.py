"""Private keys, whole or in part, among line numbers, diff marks, quotes and escapes."""

import binascii
import re

from archiver.transfer.masking import values
from archiver.transfer.masking.findings import Secret, Stretch
from archiver.transfer.masking.neighbours import call_before
from archiver.transfer.masking.syntax import NEXT_LINE, QUOTE, MaskingRule

_LABEL = r"[A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_BASE64 = "[A-Za-z0-9+/]"
_MOST_BYTES = 32 << 10
_WIDEST_GAP = 200
_RUN = re.compile(rb"(-----(?:BEGIN|END))|\\+u[0-9a-fA-F]{4}|\\+[nrt]|((?:[A-Za-z0-9+/=]|\\+/)+)")
# How the usual encodings of RSA, elliptic-curve and OpenSSH keys start.
_FIRST_LINE = (
    f"MII{_BASE64}{{3}}IBA(?:AK|DANBgkqhkiG9w0BAQEFAAS)|b3BlbnNzaC1rZXktdjE|MHcCAQEEI|MIGkAgEBBD"
    "|MIGHAgEAMBMGByqG|MC4CAQAwBQYDK2V"
)
_KEY_FILE = re.compile(rb"id_(?:rsa|dsa|ecdsa|ed25519)(?!\.pub)|\.(?:key|p8|pem|ppk)\b")


def _is_line(run: bytes) -> bool:
    return len(run) >= 40 or values.is_generated(run, 16)


def _lines_from(data: bytes, start: int) -> Secret:
    lines: list[Stretch] = []
    short: list[Stretch] = []
    for found in _RUN.finditer(data, start, start + _MOST_BYTES):
        if found.start() - (lines[-1][1] if lines else start) > _WIDEST_GAP:
            break
        if found[1]:  # the last line is shorter than the rest
            return lines + short if lines and found[1].endswith(b"END") else lines
        run = found[2] or b""
        if lines and b'":' in data[lines[-1][1] : found.start()]:  # another field has begun
            break
        if _is_line(run):
            lines.append(found.span())
            short.clear()
        elif len(run) > 1 and not run.isdigit() and run not in (b"true", b"false", b"null"):
            short.append(found.span())
    return lines


def _after_begin(match: re.Match[bytes]) -> list[Secret]:
    return [lines] if (lines := _lines_from(match.string, match.end())) else []


def _from_here(match: re.Match[bytes]) -> list[Secret]:
    return [lines] if (lines := _lines_from(match.string, match.start())) else []


def _before_end(match: re.Match[bytes]) -> list[Secret]:
    """Walk back from the last line, for a key that is shown without its first."""
    data, first = match.string, match.start()
    for found in reversed([*_RUN.finditer(data, max(first - _MOST_BYTES // 4, 0), first)]):
        if found[1] or first - found.end() > _WIDEST_GAP or b'":' in data[found.end() : first]:
            break
        if len(found[2] or b"") >= 40:
            first = found.start()
    return [lines] if first < match.start() and (lines := _lines_from(data, first)) else []


def _in_base64(match: re.Match[bytes]) -> list[Secret]:
    return [[match.span()]] if b"PRIVATE" in binascii.a2b_base64(match[0][:48]) else []


def _from_a_key_file(match: re.Match[bytes]) -> list[Secret]:
    """With neither its first line nor its last, only the file's name tells."""
    data, start = match.string, match.start("line")
    around = data[max(start - 4000, 0) : start + 4000]
    if b"CERTIFICATE" in around or b"PUBLIC KEY" in around:
        return []
    return [_lines_from(data, start)] if _KEY_FILE.search(call_before(data, start)) else []


def _private_member(match: re.Match[bytes]) -> list[Secret]:
    around = match.string[max(match.start() - 4000, 0) : match.end() + 4000]
    return [[match.span("member")]] if b"kty" in around else []


RULES = [
    MaskingRule(f"-----BEGIN {_LABEL}|Private-Lines: [0-9]+", "", "", _after_begin),
    MaskingRule(f"-----END {_LABEL}", "", "", _before_end),
    MaskingRule(_FIRST_LINE, "", "", _from_here),
    MaskingRule("LS0tLS1CRUdJTi", "", r"[A-Za-z0-9+/]{34}[A-Za-z0-9+/=]*+", _in_base64),
    MaskingRule(
        r'"content": ?"(?: *[0-9]+(?:\xe2\x86\x92|\\t))?',
        f"{_BASE64}{{64,}}{NEXT_LINE}{_BASE64}{{8}}",
        f"(?P<line>{_BASE64}{{64,76}})",
        _from_a_key_file,
    ),
    # A JSON Web Key's private members.
    MaskingRule(
        rf'"(?:[dpqk]|d[pq]|qi){QUOTE}: ?{QUOTE}',
        "[A-Za-z0-9_-]{22}",
        "(?P<member>[A-Za-z0-9_-]{22,}+)",
        _private_member,
    ),
]

"""Times and durations as people type them. What is neither raises ValueError."""

import re
import time
from datetime import UTC, date, datetime, timedelta

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}


def _seconds(text: str) -> float | None:
    match = re.fullmatch(
        r"([0-9]{1,9}(?:\.[0-9]+)?) ?(s|m|h|d|w|y|hours?|days?|weeks?|years?)", text.strip().lower()
    )
    return float(match[1]) * _UNITS[match[2][0]] if match else None


def duration(text: str) -> float:
    if (seconds := _seconds(text)) is None:
        raise ValueError(f"{text!r} is not a duration such as 12h, 90d or 2w")
    return seconds


def start_of(text: str) -> datetime:
    return _moment(text, timedelta())


def end_of(text: str) -> datetime:
    return _moment(text, timedelta(days=1, microseconds=-1))


def _moment(text: str, into_day: timedelta) -> datetime:
    if (seconds := _seconds(text)) is not None:
        return datetime.fromtimestamp(max(time.time() - seconds, 0), UTC)
    today, word = date.today(), text.strip().lower()
    days = {(day := today - timedelta(back)).strftime("%A").lower(): day for back in range(7)}
    days |= {"today": today, "yesterday": today - timedelta(1)}
    try:
        if word in days or len(word) <= len("2027-01-04"):
            day = days.get(word) or date.fromisoformat(word)
            return (datetime(day.year, day.month, day.day) + into_day).astimezone()
        return datetime.fromisoformat(word.upper()).astimezone()
    except ValueError, OverflowError, OSError:
        raise ValueError(
            f"{text!r} is not a time such as 2027-01-04, 2027-01-04T09:30, 7d or tuesday"
        ) from None

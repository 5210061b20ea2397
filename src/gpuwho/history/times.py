"""Moments, as people type them."""

import re
import time
from datetime import datetime, timedelta, timezone

from gpuwho.errors import InputError
from gpuwho.units import parse_seconds

LATEST = 253_402_200_000  # the last day of the year 9999 has begun, but ended nowhere
LAST_DAY = LATEST // 86400 * 86400

_DATE = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)(?:[ Tt](\d\d?):(\d\d?)(?::(\d\d?))?)?"
    r"\s*(?:([Zz])|([+-])([01]\d|2[0-3])(?::?([0-5]\d))?)?",
    re.ASCII,
)


def parse_age(text: str) -> float | None:
    """Seconds, if `text` is an age such as `7d`."""
    return parse_seconds(text) if re.fullmatch(r"\d+(\.\d+)? ?[smhdw]", text.strip(), re.ASCII) else None


def _parse_date(match: re.Match[str]) -> float:
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    zulu, sign, zone_hours, zone_minutes = match.groups()[6:]
    zone = timezone.utc if zulu else None
    if sign:
        zone = timezone(int(f"{sign}1") * timedelta(hours=int(zone_hours), minutes=int(zone_minutes or 0)))
    moment = datetime(year, month, day, hour, minute, second, tzinfo=zone)
    if (hour or minute) and datetime.fromtimestamp(moment.timestamp(), zone) != moment:
        raise ValueError("the clocks skip that time here")
    return moment.timestamp()


def parse_when(text: str, now: float) -> float:
    """Epoch seconds, from `now`, an age, a date with an optional time and zone, or `@EPOCH`."""
    plain = text.strip()
    if plain == "now":
        return now
    if (age_s := parse_age(plain)) is not None:
        return max(now - age_s, 0)
    if re.fullmatch(r"@\d{1,12}", plain, re.ASCII) and int(plain[1:]) <= LATEST:
        return int(plain[1:])
    if match := _DATE.fullmatch(plain):
        try:
            return min(max(_parse_date(match), 0), LATEST)
        except (ValueError, OverflowError) as error:
            raise InputError(f"{text!r} is not a possible time: {error}") from None
    raise InputError(f"{text!r} is not a time: write now, 7d, 2026-03-01, '2026-03-01 14:30' or @EPOCH")


def format_moment(moment: float, with_seconds: bool = False) -> str:
    return time.strftime(
        "%Y-%m-%d %H:%M:%S" if with_seconds else "%Y-%m-%d %H:%M", time.localtime(min(max(moment, 0), LATEST))
    )

"""The standard library's value types, as the arguments from which each is made again.

A stored name only ever picks from the table here: nothing is imported or looked up by it.
"""

import datetime
import decimal
import fractions
import pathlib
import uuid
import zoneinfo
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple


class Standard(NamedTuple):
    kind: type
    arguments: Callable[[Any], tuple[Any, ...]]
    keywords: tuple[str, ...] = ()  # Those of the last arguments.

    def make(self, arguments: list[Any]) -> Any:
        split = len(arguments) - len(self.keywords)
        return self.kind(*arguments[:split], **dict(zip(self.keywords, arguments[split:], strict=True)))


def _text(value: object) -> tuple[str]:
    return (str(value),)


def _timezone(zone: datetime.timezone) -> tuple[Any, ...]:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    return (offset,) if name == datetime.timezone(offset).tzname(None) else (offset, name)


def _zone_key(zone: zoneinfo.ZoneInfo) -> tuple[str]:
    if zone.key is None:
        raise TypeError("a ZoneInfo that was read from a file has no key by which to find it again")
    return (zone.key,)


_DATE = ("year", "month", "day")
_TIME = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")

STANDARD = {
    "path": Standard(pathlib.PosixPath, _text),
    "pure_posix_path": Standard(pathlib.PurePosixPath, _text),
    "pure_windows_path": Standard(pathlib.PureWindowsPath, _text),
    "datetime": Standard(datetime.datetime, attrgetter(*_DATE, *_TIME), ("fold",)),
    "date": Standard(datetime.date, attrgetter(*_DATE)),
    "time": Standard(datetime.time, attrgetter(*_TIME), ("fold",)),
    "timedelta": Standard(datetime.timedelta, attrgetter("days", "seconds", "microseconds")),
    "timezone": Standard(datetime.timezone, _timezone),
    "zone_info": Standard(zoneinfo.ZoneInfo, _zone_key),
    "decimal": Standard(decimal.Decimal, _text),
    "fraction": Standard(fractions.Fraction, attrgetter("numerator", "denominator")),
    "uuid": Standard(uuid.UUID, _text),
    "range": Standard(range, attrgetter("start", "stop", "step")),
    "slice": Standard(slice, attrgetter("start", "stop", "step")),
}
NAMES = {standard.kind: name for name, standard in STANDARD.items()}

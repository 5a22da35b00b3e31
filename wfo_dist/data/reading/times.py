"""Cells to times: dates in any order, clocks, offsets, epoch counts and spreadsheet serials."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wfo_dist.arrays import Array, Bools, Ints
from wfo_dist.arrow import values_of
from wfo_dist.data.clocks import DAY, HOUR, MINUTE, NO_TIME, SATURDAY, SECOND, wall_clock, weekday
from wfo_dist.data.reading.cells import BadCell, Shape, first_true, is_text, quoted, shapes_of
from wfo_dist.data.reading.numbers import Numbers

_MONTH_NAMES = (
    "jan|ene|gen|jän feb|fév|fev mar|mär|mrz|mrt apr|avr|abr may|mai|mag|mei jun|juin|giu jul|juil|lug "
    "aug|aoû|ago sep|set oct|okt|ott|out nov dec|déc|dez|dic"
)
_MONTHS = [re.compile(names, re.IGNORECASE) for names in _MONTH_NAMES.split()]
_MONTH = rf"(?:{_MONTH_NAMES.replace(' ', '|')})[^\W\d]{{0,7}}"
_CLOCK = r"""(?P<hour>\d\d?)(?:[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d))?
    |(?P<packed>\d\d(?:\d\d)?)|(?=[-\ ]?[ap]m))
    (?:[.,:](?P<fraction>\d{1,9}))?[-\ ]?(?:(?P<half>[ap])\.?m\.?)?"""
_ZONE = r"""\s*(?P<zone>[a-z]{1,5}|[a-z]+/[a-z_/]+)?\s*
    (?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?(?:\[[\w/]+\])?"""
DATE = re.compile(
    rf"""\s*'?(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\ +)?
    (?:(?P<packed_date>\d{{8}})
      |(?P<a>\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?(?:[-/.\ 年년]{{1,2}}|(?=[a-z]))
       (?P<b>\d\d?|{_MONTH})(?:st|nd|rd|th)?(?:[-/.,\ 月월]{{1,2}}|(?<=[a-z]))(?P<c>\d{{4}}|\d\d?)[日일.]?
      |(?P<year>\d{{4}})[-/m](?P<month>\d\d)
      |(?P<month_name>{_MONTH})[-\ ](?P<its_year>\d{{4}}))
    (?:(?:,?\ +|[-T_]){_CLOCK}{_ZONE})?\s*""",
    re.VERBOSE | re.IGNORECASE,
)
CLOCK = re.compile(rf"\s*(?:(?:0000-00-00|0\ days)[\ T])?{_CLOCK}{_ZONE}\s*", re.VERBOSE | re.IGNORECASE)
# Only abbreviations with one meaning. After any other, the time is taken as written, in no known zone.
_OFFSETS = {"Z": 0, "UTC": 0, "GMT": 0, "EST": -5, "EDT": -4, "CET": 1, "CEST": 2, "JST": 9}
_EARLIEST, _LATEST = (int(np.datetime64(year, "us").astype(np.int64)) for year in ("1600", "2200"))
_SERIAL_OF_1970 = 25569
_ORDERED_DATES, _WEEKDAY_DATES = 12, 15  # Fewer could be in order, or miss the weekends, by chance.


class Stamps(NamedTuple):
    """Times as written (NO_TIME where there is none), and in UTC if the cells say how."""

    wall: Ints
    utc: Ints | None = None


def read_times(column: pa.ChunkedArray, day_first: bool | None) -> Stamps:
    """A column of dates, with or without times of day. Cells without a digit have no time."""
    kind = column.type
    if pa.types.is_date32(kind):
        ticks = values_of(column, np.int32, np.iinfo(np.int32).min).astype(np.int64)
        return Stamps(_scaled(column, ticks, DAY, ticks != np.iinfo(np.int32).min))
    if pa.types.is_timestamp(kind) or pa.types.is_date64(kind):
        ticks, unit = values_of(column, np.int64, NO_TIME), getattr(kind, "unit", "ms")
        known = ticks != NO_TIME
        size = {"s": SECOND, "ms": 1000}.get(unit, 1)
        time = _scaled(column, ticks // 1000 if unit == "ns" else ticks, size, known)
        zone = getattr(kind, "tz", None)
        if zone in (None, "UTC"):
            return Stamps(time, time if zone else None)
        return Stamps(np.where(known, wall_clock(np.where(known, time, 0), zone), NO_TIME), time)
    if is_text(column):
        shapes = [shape for shape in shapes_of(column) if "0" in shape.text]
        if shapes and not re.fullmatch(r"\s*-?0+([.,]0*)?([eE]\+?0+)?\s*", shapes[0].text):
            return _from_text(column, shapes, day_first)
    return _from_numbers(column, day_first)


def add_clock(dates: Stamps, column: pa.ChunkedArray) -> Stamps:
    """The dates at the times of day in another column: 09:30, 9:30 AM, 0930 or 93000."""
    known = dates.wall != NO_TIME
    clock, offset = np.zeros(len(known), np.int64), np.full(len(known), NO_TIME)
    if pa.types.is_duration(column.type):
        clock = values_of(column.cast(pa.duration("us"), safe=False), np.int64, 0)
    else:
        column = column.cast(pa.string())
        counts, unread = Numbers(column).read(".")
        if unread is not None and (unread & known).any():
            for shape in shapes_of(column):
                if match := CLOCK.fullmatch(shape.text):
                    clock[shape.rows], offset[shape.rows] = _clock(column, shape, match)
                elif known[shape.rows].any():
                    raise _no_time(column, shape.rows[0])
        else:
            clock = _packed_clock(column, np.where(known, np.nan_to_num(counts), 0))
    return _zoned(column, np.where(known, dates.wall // DAY * DAY + clock, NO_TIME), offset)


def _packed_clock(column: pa.ChunkedArray, counts: Array) -> Ints:
    if counts.max(initial=0) < 1:  # A spreadsheet's fraction of a day.
        return np.rint(counts * 86400).astype(np.int64) * SECOND
    _refuse(column, (counts < 0) | (counts > 240_000) | (counts % 1 != 0))
    packed = counts.astype(np.int64)
    if packed.max() <= 2400:
        packed *= 100 if packed.max() > 24 else 10_000
    hour, minute, second = packed // 10_000, packed // 100 % 100, packed % 100
    _refuse(column, (minute > 59) | (second > 59))
    return hour * HOUR + minute * MINUTE + second * SECOND


def _from_numbers(column: pa.ChunkedArray, day_first: bool | None) -> Stamps:
    """Counts since 1970 in any unit, 20240131 and its kin, or a spreadsheet's days since 1900."""
    counts: Array
    if column.type == pa.int64() and not column.null_count:
        counts, known = values_of(column, np.int64, 0), np.ones(len(column), bool)
    else:
        numbers = Numbers(column)
        counts, _ = numbers.read(numbers.mark or ".")
        known = ~np.isnan(counts)
        shapes = [shape for shape in shapes_of(column) if "0" in shape.text] if is_text(column) else []
        for shape in shapes:
            if not known[shape.rows[0]]:
                raise _no_time(column, shape.rows[0])
        if shapes and all(re.fullmatch(r"0[.,]?0{0,5}E\+00", shape.text) for shape in shapes):
            cell = quoted(column, shapes[0].rows[0])
            raise BadCell(
                shapes[0].rows[0], f"a spreadsheet has rounded the time {cell}. Use the original file"
            )
        if not known.any():
            return Stamps(np.full(len(known), NO_TIME))
        counts = np.where(known, counts, counts[first_true(known)])
        _refuse(column, np.abs(counts) > 9e18)
    typical = abs(np.median(counts[:: len(counts) // 99 + 1]))
    if typical < 80_000:
        _refuse(column, (counts < 3000) | (counts > 80_000))
        seconds = np.rint((counts - _SERIAL_OF_1970) * 86400).astype(np.int64)
        return Stamps(_scaled(column, seconds, SECOND, known))
    packed = _packed_times(column, counts.astype(np.int64, copy=False), typical, day_first)
    if packed is not None:
        return Stamps(np.where(known, packed, NO_TIME))
    time = _scaled(column, _epoch_microseconds(counts), 1, known)
    return Stamps(time, time)


def _packed_times(
    column: pa.ChunkedArray, packed: Ints, typical: float, day_first: bool | None
) -> Ints | None:
    if typical < 1e6:
        a, b, c = packed // 10_000, packed // 100 % 100, packed % 100
        if 18 <= a.min() <= a.max() <= 20 and c.max() <= 12 and b.min() != b.max():
            return _days(column, packed // 100, c, _last_day(packed // 100, c)) * DAY
        if _turns(a, b, c) > 3 * _turns_if_year_last(a, b, c) + _ORDERED_DATES:  # As in 310124.
            a, b, c = c, *_month_and_day(column, a, b, np.ones(len(a), bool), day_first)
        return _days(column, _full_year(a), b, c) * DAY
    if typical < 4e7:
        if 16e6 < typical < 22e6 and np.median(packed // 100 % 100) <= 12:
            return _days(column, packed // 10_000, packed // 100 % 100, packed % 100) * DAY
        a, b, year = packed // 1_000_000, packed // 10_000 % 100, packed % 10_000
        return _days(column, year, *_month_and_day(column, a, b, np.ones(len(a), bool), day_first)) * DAY
    for scale in (10_000, 1_000_000):
        if 19e6 < typical / scale < 21e6 and (packed[:99] // scale // 100 % 100 <= 12).all():
            date, clock = np.divmod(packed * (1_000_000 // scale), 1_000_000)
            days = _days(column, date // 10_000, date // 100 % 100, date % 100)
            _refuse(column, (clock > 240_000) | (clock // 100 % 100 > 59) | (clock % 100 > 59))
            return days * DAY + clock // 10_000 * HOUR + clock // 100 % 100 * MINUTE + clock % 100 * SECOND
    return None


def _epoch_microseconds(counts: Array) -> Ints:
    """Each unit puts these two centuries in a range of its own. Exchanges have changed unit mid-history."""
    edges, low = [1e10, 1e13, 1e16], counts.min()
    top = np.searchsorted(edges, max(-float(low), float(counts.max())))
    units = np.full(1, top)
    if low > 0 and np.searchsorted(edges, low) != top:
        each = np.searchsorted(edges, counts)
        units = each if (counts / 1000.0**each > 6e8).all() else units
    scaled = counts * np.array([SECOND, 1000, 1, 1])[units]
    if counts.dtype.kind == "f":  # Nanoseconds overflow a float's digits.
        return np.rint(scaled / np.where(units == 3, 1000, 1)).astype(np.int64)
    return np.where(units == 3, scaled // 1000, scaled) if top == 3 else scaled


def _from_text(column: pa.ChunkedArray, shapes: list[Shape], day_first: bool | None) -> Stamps:
    size = len(column)
    year, month, day = np.full(size, 2000), np.ones(size, np.int64), np.ones(size, np.int64)
    clock, offset = np.zeros(size, np.int64), np.full(size, NO_TIME)
    known, unsettled = np.zeros(size, bool), np.zeros(size, bool)
    for shape in shapes:
        match = DATE.fullmatch(shape.text)
        if not match or not (parts := _date_parts(shape, match)):
            raise _no_time(column, shape.rows[0])
        rows = shape.rows if len(shape.rows) < size else slice(None)
        year[rows], month[rows], day[rows], unsettled[rows] = parts
        clock[rows], offset[rows] = _clock(column, shape, match)
        known[rows] = True
    if unsettled.any():
        year, month, day = _settled(column, year, month, day, unsettled, day_first)
    if (year == 49).any() and (year == 50).any():  # These would be read as 2049 and 1950.
        row = first_true(year == 49)
        raise BadCell(row, f"the century of {quoted(column, row)} is unclear. Write years in four digits")
    days = _days(column, _full_year(year), month, day)
    return _zoned(column, np.where(known, days * DAY + clock, NO_TIME), offset)


def _date_parts(shape: Shape, match: re.Match[str]) -> tuple[Ints | int, Ints | int, Ints | int, bool] | None:
    """Year, month, day, and whether the last two are merely the first and second numbers written."""

    def part(name: str) -> Ints | int:
        if match[name].isdigit():
            return shape.integers(*match.span(name))
        return next(number for number, names in enumerate(_MONTHS, 1) if names.match(match[name]))

    if not shape.text.translate({ord("0"): None}).isprintable() or re.search(r"[^\D0]", shape.text):
        return None
    if match["packed_date"]:
        packed = part("packed_date")
        return packed // 10_000, packed // 100 % 100, packed % 100, False
    if match["year"]:
        return part("year"), part("month"), _last_day(part("year"), part("month")), False
    if match["month_name"]:
        year, month = part("its_year"), part("month_name")
        return year, month, _last_day(year, month), False
    if match["a"] == "0000":
        return part("a"), part("b"), part("c"), False
    if match["b"].isdigit():
        return part("c"), part("a"), part("b"), match["a"].isdigit()
    return (part("c"), part("b"), part("a"), False) if match["a"].isdigit() else None


def _settled(
    column: pa.ChunkedArray, c: Ints, a: Ints, b: Ints, unsettled: Bools, day_first: bool | None
) -> tuple[Ints, Ints, Ints]:
    """Year, month and day of dates written a/b/c."""
    if day_first is None and _leads_with_year(column, a, b, c, np.flatnonzero(unsettled)):
        return np.where(unsettled, a, c), np.where(unsettled, b, a), np.where(unsettled, c, b)
    return c, *_month_and_day(column, a, b, unsettled, day_first)


def _leads_with_year(column: pa.ChunkedArray, a: Ints, b: Ints, c: Ints, rows: Ints) -> bool:
    """In 24/01/31 either end could be the year. It is the last, unless the dates show otherwise."""
    if c[rows].max() > 31 or c[rows].min() < 1 or b[rows].max() > 12:
        return False
    if a[rows].max() > 31:
        return True
    written = (a * 10_000 + b * 100 + c)[rows]
    rows = rows[np.diff(written, prepend=-1) != 0]
    a, b, c = a[rows], b[rows], c[rows]
    turns_if_first, turns_if_last = _turns(a, b, c), _turns_if_year_last(a, b, c)
    months, days = _full_year(a) * 12 + b, _distinct_days(a, b, c)
    in_order = turns_if_last > 3 * turns_if_first and len(days) >= _ORDERED_DATES
    *others, changes = (np.count_nonzero(np.diff(part)) for part in (a, b, c))
    if not (in_order or changes > max(others)) or turns_if_last == 0 < turns_if_first:
        return False
    # A few days in a row that skip just a weekend, and perhaps a holiday, are no chance either.
    is_run = 3 < len(days) < np.ptp(days) and np.busday_count(*days[[0, -1]].view("M8[D]")) <= len(days)
    if (weekday(days) < SATURDAY).all() and (len(days) >= _WEEKDAY_DATES or (is_run and not turns_if_first)):
        return True
    if len(if_last := _distinct_days(c, b, a)) >= _WEEKDAY_DATES and (weekday(if_last) < SATURDAY).all():
        return False
    if in_order and len(np.unique(months)) > 0.75 * np.ptp(months):
        return True
    if np.isin(a * 100 + b, (101, 3112)).all():  # The first or last days of years.
        return False
    raise BadCell(
        rows[0],
        f"the year of {quoted(column, rows[0])} could be first or last. Write years in four digits, or if it "
        "is last, set day_first = true or day_first = false",
    )


def _distinct_days(year: Ints, month: Ints, day: Ints) -> Ints:
    months = (_full_year(year) - 1970) * 12 + month - 1
    return np.unique(months.view("M8[M]").astype("M8[D]").view(np.int64) + day - 1)


def _turns(year: Ints, month: Ints, day: Ints) -> int:
    """How many dates go against the run of the rest."""
    steps = np.diff(_full_year(year) * 10_000 + month * 100 + day)
    return int(min(np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)))


def _turns_if_year_last(a: Ints, b: Ints, year: Ints) -> int:
    orders = ((month, day) for month, day in ((a, b), (b, a)) if month.max() <= 12)
    return min((_turns(year, *order) for order in orders), default=len(year))


def _month_and_day(
    column: pa.ChunkedArray, a: Ints, b: Ints, unsettled: Bools, day_first: bool | None
) -> tuple[Ints, Ints]:
    leading, trailing = unsettled & (a > 12), unsettled & (b > 12)
    if day_first is None and leading.any() and trailing.any():
        rare, usual = sorted((leading, trailing), key=np.count_nonzero)
        cells = quoted(column, first_true(rare)), quoted(column, first_true(usual))
        raise BadCell(
            first_true(rare), "{} and {} put day and month in different orders. Correct one".format(*cells)
        )
    if day_first is None and not (leading | trailing).any() and (doubtful := unsettled & (a != b)).any():
        raise BadCell(
            first_true(doubtful),
            f"{quoted(column, first_true(doubtful))} could be day first or month first, and no other date "
            "settles it. Set day_first = true or day_first = false",
        )
    swap = unsettled & (leading.any() if day_first is None else day_first)
    return np.where(swap, b, a), np.where(swap, a, b)


def _clock(column: pa.ChunkedArray, shape: Shape, match: re.Match[str]) -> tuple[Ints | int, Ints | int]:
    """The time of day, and the offset from UTC (NO_TIME if none is given)."""

    def part(name: str) -> Ints:
        return shape.integers(*match.span(name))  # An absent group spans nothing, and gives zeros.

    if not match["hour"]:
        return 0, NO_TIME
    hour, minute, second = part("hour"), part("minute"), part("second")
    if match["packed"]:
        minute, second = np.divmod(part("packed") * (100 if len(match["packed"]) == 2 else 1), 100)
    wrong = (hour > (12 if match["half"] else 24)) | (minute > 59) | (second > 59) | (part("hours") > 14)
    if wrong.any():
        raise _no_time(column, shape.rows[first_true(wrong)])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "p")
    clock = hour * HOUR + minute * MINUTE + second * SECOND
    if match["fraction"]:
        clock += part("fraction") * SECOND // 10 ** len(match["fraction"])
    if match["sign"]:
        return clock, (part("hours") * HOUR + part("minutes") * MINUTE) * (-1 if match["sign"] == "-" else 1)
    zone = (match["zone"] or "").upper()
    return clock, _OFFSETS[zone] * HOUR if zone in _OFFSETS else NO_TIME


def _zoned(column: pa.ChunkedArray, wall: Ints, offset: Ints) -> Stamps:
    zoned = offset != NO_TIME
    if not zoned.any():
        return Stamps(wall)
    if (bare := ~zoned & (wall != NO_TIME)).any():
        problem = f"{quoted(column, first_true(bare))} has no offset from UTC, though other rows do. Add it"
        raise BadCell(first_true(bare), problem)
    usual = offset[first_true(zoned)]
    offset = np.where(zoned, offset, 0)
    if not offset.any():
        return Stamps(wall, wall)
    utc = wall - offset
    # Downloads made in different zones and then joined are put on the first one's clock.
    return Stamps(np.where(zoned & (np.abs(offset - usual) > 2 * HOUR), utc + usual, wall), utc)


def _last_day(year: Ints | int, month: Ints | int) -> Ints:
    """The day that a bare month stands for. Its first would show the month's value weeks early."""
    months = np.asarray((year - 1970) * 12 + month - 1).astype("M8[M]")
    return ((months + np.timedelta64(1, "M")).astype("M8[D]") - months.astype("M8[D]")).astype(np.int64)


def _full_year(year: Ints) -> Ints:
    return year if year.min() >= 100 else np.where(year < 100, year + np.where(year < 50, 2000, 1900), year)


def _days(column: pa.ChunkedArray, year: Ints, month: Ints, day: Ints) -> Ints:
    _refuse(column, (year < 1600) | (year >= 2200) | (month < 1) | (month > 12) | (day < 1))
    months = (year - 1970) * 12 + month - 1
    first = months.min()
    starts = np.arange(first, months.max() + 2).view("M8[M]").astype("M8[D]").view(np.int64)
    days = starts[months - first] + day - 1
    _refuse(column, days >= starts[months - first + 1])
    return days


def _scaled(column: pa.ChunkedArray, ticks: Ints, size: int, known: Bools) -> Ints:
    """Ticks of `size` microseconds as times, refusing those in no plausible century."""
    if not len(ticks) or (known.all() and _EARLIEST // size <= ticks.min() <= ticks.max() < _LATEST // size):
        return ticks if size == 1 else ticks * size
    _refuse(column, known & ((ticks < _EARLIEST // size) | (ticks >= _LATEST // size)))
    return np.where(known, ticks * size, NO_TIME)


def _refuse(column: pa.ChunkedArray, wrong: Bools) -> None:
    if wrong.any():
        raise _no_time(column, first_true(wrong))


def _no_time(column: pa.ChunkedArray, row: int) -> BadCell:
    cell = quoted(column.slice(int(row), 1).cast(pa.string()), 0)
    return BadCell(row, f"{cell} is no date or time. Correct it, as in 2024-01-31 or 2024-01-31 09:30")

"""An event log's times as numbers. Text is read as the number or time that it holds: as text, 10 would precede 9."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import cache, partial
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.corpus.events.ids import NULL_MARKERS
from sparkvec.corpus.readers.columns import convert_tokens, decode_column
from sparkvec.corpus.tokenizer import is_text
from sparkvec.errors import SparkvecError

DECIMAL_SECONDS_TYPE = pa.decimal128(38, 9)

_TICKS_PER_SECOND = frozendict(s=1, ms=10**3, us=10**6, ns=10**9)
# The values of `time_format` that name the unit of numbers. Days are rounded to milliseconds.
_UNIT_TICKS_PER_SECOND = frozendict(days=10**3, seconds=1, milliseconds=10**3, microseconds=10**6, nanoseconds=10**9)
_MILLISECONDS_PER_DAY = 86_400_000.0
# The format of dates that are written as one number, by its number of digits.
_DIGIT_FORMATS = frozendict({8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%f"})
_NULL_TIME_MARKERS = frozenset({"nat", *map(str.lower, NULL_MARKERS)})
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
_TIME_PATTERN = (
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:[.,](?P<fraction>\d*))?)?)?"
    r"\s*(?:(?P<meridiem>[AaPp])[Mm]\b)?\s*(?P<zone>.*)"
)
_MONTH_DAY_PATTERN = r"(?:[A-Za-z]+,? )?(?P<month>[A-Za-z]{3})[a-z]*\.? +(?P<day>\d\d?)"
# Only the date formats in which the order of day and month is unambiguous.
_DATE_PATTERNS = (
    r"\+?(?P<year>\d{4})(?:[-/.] ?(?P<month>\d\d?)(?:[-/.] ?(?P<day>\d\d?)\.?)?)?",
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"(?:[A-Za-z]+,? )?(?P<day>\d\d?)[-/ ](?P<month>[A-Za-z]{3})[a-z]*[-/ ](?P<year>\d{4})",
    rf"{_MONTH_DAY_PATTERN},? (?P<year>\d{{4}})",
)
_TIMESTAMP_PATTERNS = (
    *(re.compile(rf"{pattern}(?:(?:,? +|[T:])(?:{_TIME_PATTERN})?)?") for pattern in _DATE_PATTERNS),
    re.compile(rf"{_MONTH_DAY_PATTERN} (?=\d\d?:){_TIME_PATTERN} (?P<year>\d{{4}})"),  # as C's ctime writes it
    re.compile(rf"(?:T|(?=\d\d?:)){_TIME_PATTERN}"),
)
_OFFSET_PATTERN = re.compile(r"(?:UTC|GMT|UT)?([-+])(\d\d?)(?::?(\d\d?))?(?::?(\d\d))?(?: ?\w{3}|\[.*\]| \(.*\))?")
# The three-letter ids of java.time, which Spark accepts, that the tz database lacks. Those that also abbreviate
# another zone are omitted: java.time reads BST as Bangladesh's time, and AST as Alaska's.
_SHORT_ZONE_IDS = frozendict(
    pair.partition("=")[::2]
    for pair in """Z=UTC UT=UTC AET=Australia/Sydney AGT=America/Argentina/Buenos_Aires BET=America/Sao_Paulo
    CAT=Africa/Harare CNT=America/St_Johns CTT=Asia/Shanghai EAT=Africa/Addis_Ababa IET=America/Indiana/Indianapolis
    JST=Asia/Tokyo NET=Asia/Yerevan PLT=Asia/Karachi PNT=America/Phoenix PRT=America/Puerto_Rico
    PST=America/Los_Angeles VST=Asia/Ho_Chi_Minh EST=Etc/GMT+5 MST=Etc/GMT+7 HST=Etc/GMT+10""".split()  # noqa: SIM905
)


@cache
def _parse_zone(text: str) -> tzinfo:
    if match := _OFFSET_PATTERN.fullmatch(text):
        hours, minutes, seconds = (int(match[1] + (digits or "0")) for digits in match.groups()[1:])
        return timezone(timedelta(hours=hours, minutes=minutes, seconds=seconds))
    return UTC if text in ("", "Z", "UTC", "GMT") else ZoneInfo(_SHORT_ZONE_IDS.get(text, text))


def _parse_timestamp(text: str) -> datetime:
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _TIMESTAMP_PATTERNS)), None)
    if match is None:
        raise ValueError
    fields = {name: value for name, value in match.groupdict().items() if value}
    month = fields.get("month", "1")
    hour = int(fields.get("hour", 0))
    if "meridiem" in fields:
        hour = hour % 12 + (12 if fields["meridiem"] in "Pp" else 0)
    month_number = int(month) if month.isdigit() else _MONTHS.index(month.lower()) + 1
    microsecond = int(fields.get("fraction", "")[:6].ljust(6, "0"))
    return datetime.combine(
        date(int(fields.get("year", 1970)), month_number, int(fields.get("day", 1))),
        time(hour, int(fields.get("minute", 0)), int(fields.get("second", 0)), microsecond),
        _parse_zone(fields.get("zone", "")),
    )


def _parse_seconds(column_name: str, time_format: str | None, text: str) -> Decimal | None:
    if text.lower() in _NULL_TIME_MARKERS:
        return None
    try:
        if (not time_format or time_format in _UNIT_TICKS_PER_SECOND) and _NUMBER_PATTERN.fullmatch(text):
            seconds = Decimal(f"{Decimal(text):.9f}")
            if seconds.adjusted() >= DECIMAL_SECONDS_TYPE.precision - DECIMAL_SECONDS_TYPE.scale:
                raise ValueError
            return seconds
        if time_format in _DIGIT_FORMATS.values():
            text = text.removesuffix(".0")  # which pandas appends to the integers of a column that has a null
        timestamp = datetime.strptime(text, time_format) if time_format else _parse_timestamp(text)
        elapsed = timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - _EPOCH
    except ZoneInfoNotFoundError:
        raise SparkvecError(
            f"Column {column_name!r} has {text!r:.80}, whose time zone is ambiguous or unknown. Replace the zone with "
            "an offset such as +01:00 or a name such as Europe/London. If all rows have the same zone, you can instead "
            "include it literally in --time-format, as in '%Y-%m-%d %H:%M:%S BST'."
        ) from None
    except ValueError, OSError, re.PatternError:
        if time_format:
            raise SparkvecError(f"Column {column_name!r} has {text!r:.80}, which is not {time_format!r}.") from None
        raise SparkvecError(
            f"Column {column_name!r} must hold numbers or times like 2024-01-31 09:30:00, not {text!r:.80}. For "
            "another format in the first --order-by column, set --time-format, such as '%m/%d/%Y %H:%M'."
        ) from None
    return Decimal(elapsed // timedelta(microseconds=1)).scaleb(-6)


def _cast_iso_timestamps(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring_regex(pc.replace_substring(texts, " UTC", "Z"), r"(\.\d{6})\d+", r"\1")
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.timestamp("us", "UTC"))
    return texts.cast(pa.timestamp("us"))


_CAST_TYPES = (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC"), DECIMAL_SECONDS_TYPE)
_FAST_PARSERS: list[Callable[[pa.Array], pa.Array]] = [
    *(partial(pc.cast, target_type=data_type) for data_type in _CAST_TYPES),
    _cast_iso_timestamps,
]
_NUMBER_PARSERS = [partial(pc.cast, target_type=data_type) for data_type in (pa.int64(), DECIMAL_SECONDS_TYPE)]


def _parse_texts(texts: pa.Array, column_name: str, time_format: str | None) -> pa.Array:
    """Arrow parses a batch that has one common format, and Python the distinct values of any other."""
    texts = pc.utf8_trim_whitespace(texts)
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    parsers = [] if time_format else _FAST_PARSERS
    for parse in _NUMBER_PARSERS if time_format in _UNIT_TICKS_PER_SECOND else parsers:
        with suppress(pa.ArrowInvalid):
            parse(texts[:16])  # a cast that fails is slow, so a sample is tried first
            return parse(texts)
    encoded = texts.dictionary_encode()
    seconds = map(partial(_parse_seconds, column_name, time_format), encoded.dictionary.to_pylist())
    return pa.array(seconds, DECIMAL_SECONDS_TYPE).take(encoded.indices)


def convert_times(times: pa.Array, column_name: str, time_format: str | None) -> tuple[pa.Array, int]:
    """The times as int64, float64 or decimal ticks, and the ticks per second. A time without a zone is UTC."""
    times = decode_column(times)
    if time_format and time_format not in _UNIT_TICKS_PER_SECOND and not pa.types.is_temporal(times.type):
        times = convert_tokens(times)
        if times.type == pa.int64():  # such as 20240131, or 93000 for %H%M%S, which has lost a leading zero
            times = pc.utf8_lpad(times.cast(pa.string()), len(_EPOCH.strftime(time_format)), "0")
    if is_text(times.type):
        times = _parse_texts(times, column_name, time_format)
    if pa.types.is_date(times.type):
        times = times.cast(pa.timestamp("s"), safe=False)
    if hasattr(times.type, "unit"):
        ticks = times.view(pa.int32() if times.type.bit_width == 32 else pa.int64())
        return ticks.cast(pa.int64()), _TICKS_PER_SECOND[times.type.unit]
    if pa.types.is_floating(times.type):
        times = pc.if_else(pc.is_nan(times), None, times).cast(pa.float64())
    elif pa.types.is_decimal(times.type) or pa.types.is_uint64(times.type):
        times = times.cast(DECIMAL_SECONDS_TYPE, safe=False)
    else:
        times = times.cast(pa.int64())
    if time_format == "days":
        times = pc.round(pc.multiply(times.cast(pa.float64()), _MILLISECONDS_PER_DAY))
    return times, _UNIT_TICKS_PER_SECOND.get(time_format or "seconds", 1)


def convert_to_decimal_seconds(ticks: pa.Array, ticks_per_second: int) -> pa.Array:
    """The one type that holds the result of `convert_times` for any input."""
    scale = DECIMAL_SECONDS_TYPE.scale + len(str(ticks_per_second)) - 1
    seconds = ticks.cast(DECIMAL_SECONDS_TYPE).view(pa.decimal128(DECIMAL_SECONDS_TYPE.precision, scale))
    return seconds.cast(DECIMAL_SECONDS_TYPE, safe=False)


def find_number_range(values: pa.Array, ticks: pa.Array) -> list[float]:
    """The lowest and highest positive `ticks`, if their `values` are numbers. Zero or less may mark an unknown time."""
    extremes = pc.min_max(ticks.filter(pc.greater(ticks, pa.scalar(0).cast(ticks.type))))
    if not extremes["max"].is_valid or pa.types.is_temporal(values.type):
        return []
    value = values[pc.index(ticks, extremes["max"]).as_py()]
    return list(map(float, extremes.as_py().values())) if _NUMBER_PATTERN.fullmatch(str(value).strip()) else []


def _find_probable_format(low: float, high: float) -> str | None:
    """The `time_format` that the range of a column's numbers suggests; None if they can be taken for seconds."""
    for digit_count, digit_format in _DIGIT_FORMATS.items():
        if 1900 <= low / 10 ** (digit_count - 4) < 2100 and high < 10**digit_count:
            with suppress(ValueError):
                datetime.strptime(str(int(low)), digit_format)
                datetime.strptime(str(int(high)), digit_format)
                return digit_format
    # Unix days from 1997 and a spreadsheet's serial days up to 2119; Julian days.
    if (low >= 10_000 and high < 80_000) or (low >= 2_400_000 and high < 2_500_000):
        return "days"
    # In each unit, the threshold is a Unix time in 1970. In the next larger unit, it is in the year 2286.
    thresholds = {"nanoseconds": 1e16, "microseconds": 1e13, "milliseconds": 1e10}
    return next((unit for unit, threshold in thresholds.items() if high >= threshold), None)


def check_time_unit(column_name: str, numbers: Sequence[float]) -> None:
    """Reject `session_gap` without `time_format` if the column's extreme `numbers` are unlikely to be seconds."""
    if numbers and (time_format := _find_probable_format(min(numbers), max(numbers))):
        raise SparkvecError(
            f"--session-gap is in seconds, but column {column_name!r} has numbers from {min(numbers):.15g} to "
            f"{max(numbers):.15g}, which look like {time_format}. Set --time-format {time_format}, and give the gap in "
            f"seconds. The units that --time-format accepts are {', '.join(_UNIT_TICKS_PER_SECOND)}."
        )

"""An event log's times as numbers. Text is read as the number or time that it holds: as text, 10 would precede 9."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import cache, partial
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from sparkvec.corpus.readers.columns import decode_column
from sparkvec.corpus.tokenizer import is_text
from sparkvec.errors import SparkvecError

DECIMAL_SECONDS_TYPE = pa.decimal128(38, 9)

_TICKS_PER_SECOND = frozendict(s=1, ms=10**3, us=10**6, ns=10**9)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
_TIME_PATTERN = (
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:[.,](?P<fraction>\d*))?)?)?"
    r"\s*(?:(?P<meridiem>[AaPp])[Mm]\b)?\s*(?P<zone>.*)"
)
# Only the date formats in which the order of day and month is unambiguous.
_DATE_PATTERNS = (
    r"\+?(?P<year>\d{4})(?:[-/.] ?(?P<month>\d\d?)(?:[-/.] ?(?P<day>\d\d?)\.?)?)?",
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"(?:[A-Za-z]+, )?(?P<day>\d\d?)[-/ ](?P<month>[A-Za-z]{3})[a-z]*[-/ ](?P<year>\d{4})",
    r"(?:[A-Za-z]+, )?(?P<month>[A-Za-z]{3})[a-z]*\.? (?P<day>\d\d?),? (?P<year>\d{4})",
)
_TIMESTAMP_PATTERNS = (
    *(re.compile(rf"{pattern}(?:(?:,? +|[T:])(?:{_TIME_PATTERN})?)?") for pattern in _DATE_PATTERNS),
    re.compile(rf"(?:T|(?=\d\d?:)){_TIME_PATTERN}"),
)
_OFFSET_PATTERN = re.compile(r"(?:UTC|GMT|UT)?([-+])(\d\d?)(?::?(\d\d?))?(?::?(\d\d))?(?: ?\w{3}|\[.*\])?")
# The three-letter ids of java.time, which Spark accepts, that the tz database lacks.
_SHORT_ZONE_IDS = frozendict(
    pair.partition("=")[::2]
    for pair in """Z=UTC UT=UTC ACT=Australia/Darwin AET=Australia/Sydney AGT=America/Argentina/Buenos_Aires
    ART=Africa/Cairo AST=America/Anchorage BET=America/Sao_Paulo BST=Asia/Dhaka CAT=Africa/Harare
    CNT=America/St_Johns CST=America/Chicago CTT=Asia/Shanghai EAT=Africa/Addis_Ababa ECT=Europe/Paris
    IET=America/Indiana/Indianapolis IST=Asia/Kolkata JST=Asia/Tokyo MIT=Pacific/Apia NET=Asia/Yerevan
    NST=Pacific/Auckland PLT=Asia/Karachi PNT=America/Phoenix PRT=America/Puerto_Rico PST=America/Los_Angeles
    SST=Pacific/Guadalcanal VST=Asia/Ho_Chi_Minh EST=Etc/GMT+5 MST=Etc/GMT+7 HST=Etc/GMT+10""".split()  # noqa: SIM905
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
    if text.lower() in ("nan", "nat", "null", "none", "na", "\\n"):
        return None
    try:
        if not time_format and _NUMBER_PATTERN.fullmatch(text):
            seconds = Decimal(f"{Decimal(text):.9f}")
            if seconds.adjusted() >= DECIMAL_SECONDS_TYPE.precision - DECIMAL_SECONDS_TYPE.scale:
                raise ValueError
            return seconds
        timestamp = datetime.strptime(text, time_format) if time_format else _parse_timestamp(text)
        elapsed = timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - _EPOCH
    except ValueError, KeyError, OSError, re.PatternError:
        if time_format:
            raise SparkvecError(f"Column {column_name!r} has {text!r:.80}, which is not {time_format!r}.") from None
        raise SparkvecError(
            f"Column {column_name!r} must hold numbers or times like 2024-01-31 09:30:00, not {text!r:.80}. For "
            "another format, set --time-format, such as '%m/%d/%Y %H:%M'."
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


def _parse_texts(texts: pa.Array, column_name: str, time_format: str | None) -> pa.Array:
    """Arrow parses a batch that has one common format, and Python the distinct values of any other."""
    texts = pc.utf8_trim_whitespace(texts)
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    if not time_format:
        for parse in _FAST_PARSERS:
            with suppress(pa.ArrowInvalid):
                parse(texts[:16])  # a cast that fails is slow, so a sample is tried first
                return parse(texts)
    encoded = texts.dictionary_encode()
    seconds = map(partial(_parse_seconds, column_name, time_format), encoded.dictionary.to_pylist())
    return pa.array(seconds, DECIMAL_SECONDS_TYPE).take(encoded.indices)


def convert_times(times: pa.Array, column_name: str, time_format: str | None) -> tuple[pa.Array, int]:
    """The times as int64, float64 or decimal ticks, and the ticks per second. A time without a zone is UTC."""
    times = decode_column(times)
    if is_text(times.type):
        times = _parse_texts(times, column_name, time_format)
    if pa.types.is_date(times.type):
        times = times.cast(pa.timestamp("s"), safe=False)
    if hasattr(times.type, "unit"):
        ticks = times.view(pa.int32() if times.type.bit_width == 32 else pa.int64())
        return ticks.cast(pa.int64()), _TICKS_PER_SECOND[times.type.unit]
    if pa.types.is_floating(times.type):
        return pc.if_else(pc.is_nan(times), None, times).cast(pa.float64()), 1
    if pa.types.is_decimal(times.type) or pa.types.is_uint64(times.type):
        return times.cast(DECIMAL_SECONDS_TYPE, safe=False), 1
    return times.cast(pa.int64()), 1


def convert_to_decimal_seconds(ticks: pa.Array, ticks_per_second: int) -> pa.Array:
    """The one type that holds the result of `convert_times` for any input."""
    if ticks.type == pa.int64():
        ticks = ticks.cast(pa.decimal128(19, 0)).view(pa.decimal128(19, len(str(ticks_per_second)) - 1))
    return ticks.cast(DECIMAL_SECONDS_TYPE)

"""Rejecting text whose punctuation, tags or ids would otherwise train as words."""

import re
from collections import Counter
from collections.abc import Iterable

from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath
lazy from sparkvec.corpus.readers.list_literals import is_printed_list

SAMPLE_LENGTH = 1 << 16
_SAMPLE_LINE_COUNT = 10
_MIN_SEPARATOR_COUNT = 4
_MAX_WORDS_PER_ITEM = 6  # on average
_AWK_ADVICE = """Extract its sentences with `awk '{} {{printf "%s ", ${}}} !NF {{print ""}}' FILE > sentences.txt`"""
_DESCRIPTION_BY_PATTERN = (
    (
        r"(?:#.*\n|\n)*+1(?:-\d+)?\t[^\t\n]*[^\d\t\n][^\t\n]*(?:\t[^\t\n]+){4}\t[\d_]+(?:\t[^\t\n]+){3}\n",
        "CoNLL-U annotations. " + _AWK_ADVICE.format("$1 ~ /^[0-9]+$/", 2),
    ),
    (r"-DOCSTART-\s", "CoNLL annotations. " + _AWK_ADVICE.format("NF && !/^-DOCSTART-/", 1)),
    (r"(?:\w+:(?:token|float)(?:_seq)?[\t\n]){2}", "a RecBole table. Set --input-format csv and --column"),
    (r'\s*\[\s*\{\s*"[^"\n]*"\s*:', "a JSON array. Set --input-format jsonl"),
    (r'\s*\{\s*"[^"\n]*"\s*:', "JSON Lines. Set --input-format jsonl"),
)


def _describe_structure(text: str, separator: str | None) -> str | None:
    for pattern, description in _DESCRIPTION_BY_PATTERN:
        if re.match(pattern, text):
            return description
    first_lines = text[:SAMPLE_LENGTH].lstrip().split("\n")[:_SAMPLE_LINE_COUNT]
    if first_lines[0].startswith("[") and any(map(is_printed_list, first_lines)):
        return "a printed list on each line. Set --input-format csv --no-header --delimiter '\\t' to read the lists"
    if separator and separator != " " and re.search(rf'(?m)(^|{re.escape(separator)}) *"', text[:SAMPLE_LENGTH]):
        return "quoted items. Set --no-header to read it as CSV"
    return None


def reject_structured_text(text: str, file: StoragePath, separator: str | None) -> None:
    """`text` is the start of `file`."""
    if description := _describe_structure(text, separator):
        raise SparkvecError(f"{file} holds {description}, or set --input-format text to read it as it stands.")


def _are_item_lists(rows: list[str], separator: str) -> bool:
    """Whether `separator` is frequent, and the parts between are single words, lack a space before them, or recur."""
    parts = (part.strip() for row in rows for part in row.split(separator))
    items = [part for part in parts if any(map(str.isalnum, part))]
    separator_count = len(items) - len(rows)
    if separator_count < max(_MIN_SEPARATOR_COUNT, len(rows) / 2):
        return False
    text = "\n".join(rows)
    words = text.split()
    [(tag_count, word_count)] = Counter(word.strip(separator).count(separator) for word in words).most_common(1)
    if tag_count and word_count > 0.9 * len(words) and len(words) > 1.5 * len(rows):
        return False  # tagged words, such as `dog|NOUN`
    words_per_item = sum(len(item.split()) for item in items) / len(items)
    sentence_count = sum(row.endswith((".", "!", "?", "。")) for row in rows)
    if words_per_item > _MAX_WORDS_PER_ITEM or sentence_count > len(rows) / 4:
        return False
    if words_per_item < 1.2:
        return True
    if len(re.findall(r"\d,\d{3}", text)) > separator_count / 2:
        return False  # thousands separators
    return text.count(f"{separator} ") < separator_count / 10 or len(set(items)) < len(items) / 3


def reject_item_lists(sample: Iterable[str], location: object) -> None:
    """Reject rows that are clearly lists of items and not prose, which whitespace would split incorrectly."""
    rows = [row for row in dict.fromkeys(map(str.strip, sample)) if row]
    text = "".join(rows)
    separators = [separator for separator in ",;|" if separator in text and _are_item_lists(rows, separator)]
    if separator := max(separators, key=text.count, default=None):
        example = next(row for row in rows if separator in row)
        raise SparkvecError(
            f"{location} holds lists such as {example!r:.80}. Set --separator '{separator}' to read their items, or "
            "--separator ' ' to split at whitespace. For a table in a text file, set --input-format csv."
        )

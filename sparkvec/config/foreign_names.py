"""The parameters of gensim, fastText, MLlib and the original word2vec, with their equivalents here."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple
lazy import tomllib
lazy from importlib import resources


class ForeignName(NamedTuple):
    origin: str
    setting: str | None = None  # None if there is no equivalent
    note: str = ""


@cache
def read_foreign_names() -> frozendict[str, ForeignName]:
    origins = tomllib.loads(resources.read_text(__name__, "foreign_names.toml", encoding="utf-8"))
    return frozendict(
        {name: ForeignName(origin, **fields) for origin, names in origins.items() for name, fields in names.items()}
    )


def describe_foreign_name(name: str, get_interface_name: Callable[[str], str | None] = str) -> str | None:
    """What to use instead of `name`, as the rest of a sentence about it; None if no other program has it.

    `get_interface_name` gives a setting's name in the caller's interface, or None if that lacks the setting.
    """
    if name not in (foreign_names := read_foreign_names()):
        return None
    origin, setting, note = foreign_names[name]
    if setting and not (setting := get_interface_name(setting)):
        return f"is from {origin}, and has no equivalent here"
    advice = f"; use {setting}" if setting else ", and has no equivalent"
    return f"is from {origin}{advice}" + (f" ({note})" if note else "")

"""Decoding the keys of a vector file."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from sparkvec.errors import SparkvecError
from sparkvec.numerics.arrow_conversion import to_strings
from sparkvec.storage.paths import StoragePath

ENCODING_ERROR_HANDLERS = ("strict", "replace", "backslashreplace", "ignore")


@dataclass(frozen=True)
class KeyEncoding:
    """A validated codec name and error handler."""

    name: str
    errors: str

    @classmethod
    def from_options(cls, encoding: str, encoding_errors: str) -> KeyEncoding:
        try:
            "0".encode(encoding).decode(encoding, "replace")
        except LookupError, ValueError:
            raise SparkvecError(f"encoding {encoding!r} is not a known text encoding, such as latin-1.") from None
        if encoding_errors not in ENCODING_ERROR_HANDLERS:
            raise SparkvecError(f"encoding_errors must be one of {ENCODING_ERROR_HANDLERS}, not {encoding_errors!r}.")
        return cls(codecs.lookup(encoding).name.removesuffix("-sig"), encoding_errors)

    @property
    def is_ascii_compatible(self) -> bool:
        """Whether separators and numbers are ASCII bytes, which is false for UTF-16, for example."""
        return " 0\n".encode(self.name) == b" 0\n"


def to_binary_array(values: Sequence[bytes]) -> pa.Array:
    return to_strings(values).view(pa.large_binary())  # Neither step validates UTF-8.


def format_bytes(data: bytes) -> str:
    """The start of a key or field, quoted for an error message."""
    return repr(data[:40].decode(errors="replace"))


def create_row_error(path: StoragePath, row: int, problem: str) -> SparkvecError:
    """An error for the zero-based `row`. Messages count rows from 1, without the header and blank lines."""
    return SparkvecError(f"{path}, row {row + 1:,}: {problem}")


class KeyDecoder:
    """Accumulates the decoded keys of one file in `words`."""

    def __init__(self, path: StoragePath, encoding: KeyEncoding) -> None:
        self.path = path
        self.encoding = encoding
        self.words: list[str] = []
        self._key_by_word: dict[str, bytes] = {}

    def extend(self, keys: list[bytes]) -> None:
        name = self.encoding.name
        errors = self.encoding.errors
        if b"\0" in b"".join(keys):
            index = next(index for index, key in enumerate(keys) if b"\0" in key)
            raise self.create_error(index, f"the key {keys[index][:40]!r} contains NUL, so the file is corrupt.")
        try:
            words = [key.decode(name, errors) for key in keys]
            "".join(words).encode()  # This rejects the lone surrogates that some codecs return.
        except UnicodeError:
            index = next(index for index, key in enumerate(keys) if not self.is_decodable(key, errors))
            raise self.create_error(
                index,
                f"the key {keys[index][:40]!r} is not valid {name}. Set --encoding to the file's encoding, such as "
                "latin-1. For a few corrupt keys, convert the file with `sparkvec export --encoding-errors replace`.",
            ) from None
        if errors != "strict":
            for index, (key, word) in enumerate(zip(keys, words, strict=True)):
                if (first_key := self._key_by_word.setdefault(word, key)) != key:
                    raise self.create_error(
                        index,
                        f"the keys {first_key[-40:]!r} and {key[-40:]!r} would both become {word[-40:]!r}. Set "
                        "--encoding to the file's encoding, or keep both with --encoding-errors backslashreplace.",
                    )
        self.words += words

    def is_decodable(self, key: bytes, errors: str = "strict") -> bool:
        try:
            key.decode(self.encoding.name, errors).encode()
        except UnicodeError:
            return False
        return True

    def create_error(self, index: int, problem: str) -> SparkvecError:
        """An error for the row at `index` among those that follow `words`."""
        return create_row_error(self.path, len(self.words) + index, problem)

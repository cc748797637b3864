"""Telling a `corpus` argument that names files from one that holds sentences."""

import glob
import os
import re
from typing import Any

from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import PathLike, StoragePath

_SAMPLE_SIZE = 100
_PATH_PATTERN = re.compile(
    r"^(~|\.\.?)?/[^\s/]|^(s3[an]?|hdfs|viewfs|gcs?|gs|abfss?|dbfs|file):/|^[A-Z]:\\"
    r"|\w\.(te?xt|[ct]sv|n?d?jsonl?|parquet|pq|dat|log|gz|bz2|xz|zst|zip)$|/$|/\*"
)


def _is_path_like(text: str) -> bool:
    if "\n" in text or "\0" in text or not 0 < len(text) < 4096:
        return False
    if _PATH_PATTERN.search(text) or os.path.lexists(text):
        return True
    directory = os.path.dirname(text.partition("*")[0]) if "/" in text else ""
    is_short_path = bool(directory) and len(text.split()) <= 2
    return is_short_path or os.path.isdir(directory) or ("*" in text and bool(next(glob.iglob(text), None)))


def _are_paths(texts: list[str]) -> bool:
    """Sentences contain whitespace. A mistyped path may too, so at least half must also not resemble a path."""
    texts = texts[:: max(1, len(texts) // _SAMPLE_SIZE)]
    has_whitespace = any(len(text.split()) > 1 or "\n" in text for text in texts)
    return not has_whitespace or 2 * sum(map(_is_path_like, texts)) >= len(texts)


def get_corpus_paths(corpus: Any) -> list[PathLike] | None:
    """The corpus as paths, or None if it is data. No iterator is consumed."""
    if isinstance(corpus, str | StoragePath | os.PathLike):
        return [corpus]
    if not isinstance(corpus, list | tuple | set | frozenset):
        return None
    if not corpus:
        raise SparkvecError("No corpus was given. Name its files, or set `corpus` in the settings file.")
    if not all(isinstance(path, str | StoragePath | os.PathLike) for path in corpus):
        return None
    paths = list(corpus) if isinstance(corpus, list | tuple) else sorted(corpus, key=str)
    return paths if any(isinstance(path, StoragePath | os.PathLike) for path in paths) or _are_paths(paths) else None

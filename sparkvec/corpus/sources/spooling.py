"""Copying pipes and open files, which can be read only once and only by this process, to files."""

import codecs
import hashlib
import io
import os
import re
import stat
from contextlib import suppress
from typing import IO, Any

from sparkvec.corpus.readers.text_reader import parse_suffixes
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import PathLike, StoragePath, generate_unique_path

_DESCRIPTOR_PATTERN = re.compile(r"/dev/stdin|/dev/fd/\d+|/proc/self/fd/\d+")


def is_pipe(path: PathLike) -> bool:
    """Whether `path` is `-`, a FIFO, or one of this process's file descriptors."""
    if path == "-" or re.match(r"(?!file:)\w+://", str(path)):
        return path == "-"
    path = StoragePath.from_uri(path)
    with suppress(OSError, ValueError):
        mode = os.stat(path.path).st_mode
        return stat.S_ISFIFO(mode) or bool(_DESCRIPTOR_PATTERN.fullmatch(path.path))
    return False


def _copy_stream(stream: IO[Any], name: str, encoding: str, directory: StoragePath) -> tuple[StoragePath, str]:
    path, digest = generate_unique_path(directory) / name, hashlib.sha256()
    path.parent.create_directory()
    path.parent.restrict_permissions(0o700)
    encoder = codecs.getincrementalencoder(encoding)()
    with path.open_output_stream() as file:
        path.restrict_permissions(0o600)
        while chunk := stream.read(1 << 20):
            data = encoder.encode(chunk) if isinstance(chunk, str) else chunk
            digest.update(data)
            file.write(data)
    return path, digest.hexdigest() + "".join(suffix for suffix in parse_suffixes(path) if not suffix[1:].isdigit())


def spool_pipe(pipe: PathLike, directory: StoragePath) -> tuple[StoragePath, str]:
    """A private copy in `directory` under the pipe's name, and a digest of its content."""
    path = StoragePath.from_uri("/dev/stdin" if pipe == "-" else pipe)
    with open(0 if path.path == "/dev/stdin" else path.path, "rb", closefd=path.path != "/dev/stdin") as stream:
        return _copy_stream(stream, path.name, "utf-8", directory)


def spool_open_file(stream: IO[Any], encoding: str, directory: StoragePath) -> tuple[StoragePath, str]:
    """Like `spool_pipe`, from the current position of `stream`, which stays open. Text is stored in `encoding`."""
    name = os.path.basename(str(getattr(stream, "name", ""))).strip("<>.") or "stream"
    if not isinstance(stream, io.BufferedReader | io.FileIO):  # any other stream has been decompressed
        name = re.sub(r"\.(gz|bz2|xz|zst)$", "", name, flags=re.IGNORECASE)
    try:
        return _copy_stream(stream, name, encoding, directory)
    except (ValueError, EOFError) as error:  # closed, write-only, undecodable or truncated
        raise SparkvecError(f"Cannot read the open file {name}: {error}") from None

"""Parsing URIs, removing their secrets, and keeping one client for each file system."""

import os
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple
lazy from importlib.util import find_spec
lazy from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs as arrow_fs

from sparkvec.errors import SparkvecError
from sparkvec.storage.s3 import configure_client
lazy from sparkvec.storage.hdfs import HdfsHandler

_HADOOP_SCHEMES = ("hdfs", "viewfs")
_SCHEME_ALIASES = frozendict(s3a="s3", s3n="s3", gcs="gs")
_CLIENT_VARIABLE_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "HADOOP_", "ARROW_")

_SCHEME_PATTERN = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(/.*)", re.DOTALL)
# A `?` starts the options only before `name=`. Elsewhere it is part of a file name or of a glob.
_QUERY_PATTERN = re.compile(r"\?(?=[A-Za-z_][\w.-]*=)")
_CREDENTIALS_PATTERN = re.compile(r"(?<=://)[^\s/@:]*:[^\s@]*@")
_SECRET_OPTION_PATTERN = re.compile(
    r"""(?<=[?&;])(sig|[\w.-]*(?:signature|token|secret|password|credential|key|key_?id))=[^\s&;'"]*""", re.IGNORECASE
)
# Only a URI can give Arrow's S3 client these options, so `configure_client` would drop them.
_URI_ONLY_OPTION_PATTERN = re.compile(r"[?&](tls_ca_dir_path|tls_verify_certificates|smart_defaults)=")

_file_systems: dict[bytes, arrow_fs.FileSystem] = {}  # by their pickles


def redact_secrets(text: str) -> str:
    """Remove the `key:secret@` of every URI in `text`, and the values of options such as `sig=` and `token=`."""
    return _SECRET_OPTION_PATTERN.sub(r"\1=REDACTED", _CREDENTIALS_PATTERN.sub("", text))


@contextmanager
def redact_errors() -> Iterator[None]:
    """Remove the secrets from a storage error, so that no traceback shows them. Azure's errors contain signed URLs."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        error.args = tuple(redact_secrets(value) if isinstance(value, str) else value for value in error.args)
        if isinstance(error, OSError) and error.strerror:
            error.strerror = redact_secrets(error.strerror)
        raise


class Location(NamedTuple):
    fs: arrow_fs.FileSystem
    path: str
    uri_prefix: str


def load_file_system(pickled_file_system: bytes) -> arrow_fs.FileSystem:
    """This process's client for a pickled file system. Each client has its own connections and credential cache."""
    if pickled_file_system not in _file_systems:
        _file_systems[pickled_file_system] = configure_client(pickle.loads(pickled_file_system))
    return _file_systems[pickled_file_system]


def _uses_libhdfs() -> bool:
    return "ARROW_LIBHDFS_DIR" in os.environ or not find_spec("hdfs_native")


@cache
def _connect(root_uri: str, _environment: frozenset[tuple[str, str]]) -> tuple[arrow_fs.FileSystem, str]:
    """The file system and the path of a URI that ends at its authority. A changed environment gets a new client."""
    if root_uri.startswith(_HADOOP_SCHEMES) and not _uses_libhdfs():
        if "?" in root_uri or "@" in root_uri:
            raise ValueError("only libhdfs takes a user or options in the URI; set ARROW_LIBHDFS_DIR to use it")
        fs = arrow_fs.PyFileSystem(HdfsHandler(root_uri.removesuffix("/")))
        path = "/"
    else:
        fs, path = arrow_fs.FileSystem.from_uri(re.sub(r"^hdfs:///", "hdfs://default:0/", root_uri))
        if not _URI_ONLY_OPTION_PATTERN.search(root_uri):
            fs = configure_client(fs)
    _file_systems[pickle.dumps(fs)] = fs
    return fs, path


def _resolve_remote_uri(scheme: str, remainder: str) -> Location:
    remainder, *query = _QUERY_PATTERN.split(remainder, maxsplit=1)
    authority_pattern = r"[^/@:]*:[^@]*@[^/]*|[^/]*" if scheme == "s3" else "[^/]*"  # an S3 secret may contain `/`
    match = re.fullmatch(rf"(?://({authority_pattern}))?(.*)", remainder, re.DOTALL)
    assert match
    authority = match[1] or ""
    path = unquote(match[2]).rstrip("/")
    host = authority.rpartition("@")[2]
    if not host and scheme not in _HADOOP_SCHEMES:
        raise ValueError(f"it names no bucket or account after {scheme}://")
    root_uri = "?".join([f"{scheme}://{authority.replace('/', '%2F')}/", *query])
    environment = frozenset(item for item in os.environ.items() if item[0].startswith(_CLIENT_VARIABLE_PREFIXES))
    fs, root_path = _connect(root_uri, environment)
    if scheme in _HADOOP_SCHEMES:
        return Location(fs, path or "/", f"{scheme}://{host}")
    path = f"{root_path.strip('/')}{path}".lstrip("/")  # it starts with the bucket or the container
    return Location(fs, path, f"{scheme}://{host}/" if scheme.startswith("abfs") else f"{scheme}://")


def resolve_uri(uri: str) -> Location:
    """Resolve a URI or a local path. In a URI, `%20` is decoded, and any character may also appear unescaped."""
    match = _SCHEME_PATTERN.fullmatch(uri)
    if match is None:
        return Location(arrow_fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(uri)), "")
    scheme = _SCHEME_ALIASES.get(match[1].lower(), match[1].lower())
    if scheme == "file" and (local_match := re.fullmatch(r"(?://(?:localhost)?)?(/(?!/).*)", match[2], re.DOTALL)):
        return resolve_uri(unquote(local_match[1]))
    try:
        if scheme == "file":
            raise ValueError("a file URI cannot name another host")
        if scheme not in ("s3", "gs", "abfs", "abfss", *_HADOOP_SCHEMES):
            raise ValueError(
                f"the scheme {scheme}: is not supported. Use a local or mounted path, hdfs://, s3://, gs:// or abfss://"
            )
        return _resolve_remote_uri(scheme, match[2])
    except (pa.ArrowException, OSError, ValueError) as error:
        message = f"Cannot open {uri} ({error})."
        if scheme in _HADOOP_SCHEMES and _uses_libhdfs():
            message += " Install hdfs-native and unset ARROW_LIBHDFS_DIR, or set up libhdfs on every machine."
        raise SparkvecError(redact_secrets(message)) from None

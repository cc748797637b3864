"""No test here contacts a server: Arrow's clients connect on their first file operation."""

import pickle
import subprocess
import sys

import pytest

from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath
from sparkvec.storage.uris import redact_secrets

S3_OPTIONS = "?region=us-east-1&endpoint_override=127.0.0.1:9&scheme=http"
GCS_OPTIONS = "?endpoint_override=127.0.0.1:9&scheme=http"


def test_from_uri_resolves_local_spellings_alike(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    uris = ["a č/", f"file://{tmp_path}/a č", f"file:{tmp_path}/a č", (tmp_path / "a č").as_uri()]
    assert set(map(StoragePath.from_uri, uris)) == {StoragePath.from_uri(tmp_path / "a č")}
    assert StoragePath.from_uri("a%20b").name == "a%20b"


@pytest.mark.parametrize("name", ["a b", "č", "part-[0-3]", "part-?.txt", "*", "a#b", "day=1/100%", "me@home"])
@pytest.mark.parametrize(
    ("template", "expected_prefix"),
    [
        ("s3a://key:se/c+ret@bucket/{}/" + S3_OPTIONS, "s3://bucket/"),
        ("gs://anonymous@bucket/{}" + GCS_OPTIONS, "gs://bucket/"),
        ("abfss://data@account.dfs.core.windows.net/{}?sv=1&sig=secret", "abfss://account.dfs.core.windows.net/data/"),
        ("hdfs://127.0.0.1:9/{}", "hdfs://127.0.0.1:9/"),
    ],
    ids=["s3", "gs", "abfss", "hdfs"],
)
def test_from_uri_keeps_special_characters_and_hides_secrets(template, expected_prefix, name):
    path = pickle.loads(pickle.dumps(StoragePath.from_uri(template.format(name))))
    assert str(path / "vocab") == f"{expected_prefix}{name}/vocab"
    assert "ret" not in repr(path)


@pytest.mark.parametrize("uri", ["hdfs:///corpus", "hdfs:/corpus"])
def test_from_uri_reads_default_namenode_from_hadoop_configuration(uri, tmp_path, monkeypatch):
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    (tmp_path / "core-site.xml").write_text("<configuration/>")
    with pytest.raises(SparkvecError, match=r"fs\.defaultFS"):
        StoragePath.from_uri(uri)
    setting = "<property><name>fs.defaultFS</name><value>hdfs://127.0.0.1:9</value></property>"
    (tmp_path / "core-site.xml").write_text(f"<configuration>{setting}</configuration>")
    path = StoragePath.from_uri(uri)
    assert (str(path), path.path, path.is_local) == ("hdfs:///corpus", "/corpus", False)


@pytest.mark.parametrize("has_extra", [True, False])
def test_from_uri_uses_libhdfs_on_request_or_without_extra(tmp_path, monkeypatch, has_extra):
    for name in ("HADOOP_HOME", "JAVA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    if has_extra:
        monkeypatch.setenv("ARROW_LIBHDFS_DIR", str(tmp_path))
    else:
        monkeypatch.setitem(sys.modules, "hdfs_native", None)
    with pytest.raises(SparkvecError, match=r"(?s)to load lib.*Install hdfs-native"):
        StoragePath.from_uri("hdfs://127.0.0.1:9/run")


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("dbfs:/x", "scheme dbfs: is not supported"),
        ("wasbs://data@account/x?sv=1&sig=secret", "scheme wasbs: is not supported"),
        ("s3:/bucket/x", "no bucket"),
        ("file://host/x", "another host"),
        ("s3://key:secret@bucket/x" + S3_OPTIONS + "&sig=secret", "sig"),
    ],
)
def test_from_uri_rejects_by_name(uri, expected):
    with pytest.raises(SparkvecError, match=expected) as error:
        StoragePath.from_uri(uri)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at s3://key:se/cret@bucket/a, by me@home", "at s3://bucket/a, by me@home"),
        ("'abfs://c@a/x?sv=1&sig=a%2Fb&se=2' failed", "'abfs://c@a/x?sv=1&sig=REDACTED&se=2' failed"),
        ("x?X-Amz-Signature=a&X-Amz-Security-Token=b", "x?X-Amz-Signature=REDACTED&X-Amz-Security-Token=REDACTED"),
        ("sc://host/;token=a;use_ssl=true", "sc://host/;token=REDACTED;use_ssl=true"),
        ("s3://bucket/key=1/x?design=2", "s3://bucket/key=1/x?design=2"),
    ],
)
def test_redact_secrets(text, expected):
    assert redact_secrets(text) == expected


def test_process_keeps_one_client_for_each_file_system():
    paths = [StoragePath.from_uri(f"s3://key:secret@bucket/{index}{S3_OPTIONS}") for index in range(3)]
    pickled_paths = list(map(pickle.dumps, paths))
    assert all(path.fs is paths[0].fs for path in [*paths, *map(pickle.loads, pickled_paths)])
    script = "import pickle, sys; paths = list(map(pickle.loads, pickle.load(sys.stdin.buffer))); "
    script += "print(len({id(path.fs) for path in paths}))"
    assert subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(pickled_paths)) == b"1\n"

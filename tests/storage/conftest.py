import shutil

import pytest

from tests.storage.servers import run_azurite, run_gcs_mock, run_minio


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    if not shutil.which("minio"):
        pytest.skip("minio is not on PATH")
    with run_minio(tmp_path_factory.mktemp("minio")) as store:
        yield store


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    if not shutil.which("azurite-blob"):
        pytest.skip("azurite-blob is not on PATH")
    with run_azurite(tmp_path_factory.mktemp("azurite")) as store:
        yield store


@pytest.fixture(scope="session")
def gcs(tmp_path_factory):
    with run_gcs_mock(tmp_path_factory.mktemp("gcs")) as store:
        yield store

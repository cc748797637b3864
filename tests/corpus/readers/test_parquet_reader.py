import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkvec.errors import SparkvecError


@pytest.mark.parametrize("options", [{"compression": "snappy"}, {"compression": None, "write_page_checksum": True}])
def test_parquet_reader_rejects_corrupt_page(runner, tmp_path, options):
    file = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": [f"a {index}" for index in range(5000)]}), file, **options)
    data = file.read_bytes()
    file.write_bytes(data[:100] + b"x" * 3000 + data[3100:])
    with pytest.raises(SparkvecError, match=r"a\.parquet is corrupt"):
        runner.count_words(file)

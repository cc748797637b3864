"""Arrow IPC files, in which tasks exchange tables."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from sparkvec.storage.paths import StoragePath, generate_unique_path


def write_batches(directory: StoragePath, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> StoragePath:
    """Write `batches`, as they are produced, to a new file in `directory`."""
    path = generate_unique_path(directory)
    with path.open_output_stream() as file, pa.ipc.new_file(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return path


def read_schema(path: StoragePath) -> pa.Schema:
    with path.open_input_file() as file:
        return pa.ipc.open_file(file).schema


def read_table(path: StoragePath) -> pa.Table:
    with path.open_input_file() as file:
        return pa.ipc.open_file(file).read_all()


def iter_batches(path: StoragePath) -> Iterator[pa.RecordBatch]:
    with path.open_input_file() as file:
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))

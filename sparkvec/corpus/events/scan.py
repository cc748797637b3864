"""The driver's side of reading an event log: normalize the events, sort them, and count their sequences."""

from functools import partial
from itertools import accumulate, chain

from sparkvec.backends.protocol import Backend, DistributedTable
from sparkvec.config import CorpusSettings
from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.counting_tasks import run_scan_task
from sparkvec.corpus.events import tasks as event_tasks
from sparkvec.corpus.readers.column_selection import split_event_names
from sparkvec.corpus.tokenizer import Tokenizer
from sparkvec.storage.paths import StoragePath, generate_unique_path


def scan_events(
    table: DistributedTable, names: list[str], settings: CorpusSettings, backend: Backend, job_directory: StoragePath
) -> ScanResult:
    key_names, time_names = split_event_names(names, settings)
    time_name = time_names[0] if time_names else None
    columns = event_tasks.EventColumns(names[0], key_names, time_name, settings.time_format)
    event_directory = generate_unique_path(job_directory)
    write_task = partial(run_scan_task, job_directory, partial(event_tasks.write_events, columns, event_directory))
    outputs = table.map_partitions(write_task, list(dict.fromkeys(names)))
    result = ScanResult.concatenate(rows for _, rows in outputs)
    # Without a time column, each task has numbered its own rows from 0.
    offsets = accumulate((0 if time_name else rows.row_count for _, rows in outputs), initial=0)
    files = [(file, offset) for (task_files, _), offset in zip(outputs, offsets, strict=False) for file in task_files]
    if not files:
        return result
    event_format = event_tasks.find_common_format([file.format for file, _ in files])
    paths = [file.path for file, _ in files]
    if any(file.format != event_format or offset for file, offset in files):
        paths = backend.map_tasks(partial(event_tasks.convert_event_file, event_format), files)
    tokenizer = Tokenizer.from_settings(settings.model_dump())
    ticks_per_second = event_format.ticks_per_second
    task = partial(event_tasks.count_sorted_events, tokenizer, settings.session_gap, ticks_per_second, job_directory)
    result.partitions = [*chain(*backend.sort_events(paths, task))]
    event_directory.delete()
    return result

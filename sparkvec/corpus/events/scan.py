"""The driver's side of reading an event log: normalize the events, sort them, and count their sequences."""

from functools import partial
from itertools import chain

from sparkvec.backends.protocol import Backend, DistributedTable
from sparkvec.config import CorpusSettings
from sparkvec.corpus.accounting import ScanResult
from sparkvec.corpus.counting_tasks import run_scan_task
from sparkvec.corpus.events import tasks as event_tasks
from sparkvec.corpus.events.times import check_time_unit
from sparkvec.corpus.readers.column_selection import split_event_names
from sparkvec.corpus.tokenizer import Tokenizer
from sparkvec.errors import SparkvecError
from sparkvec.storage.paths import StoragePath, generate_unique_path


def scan_events(
    table: DistributedTable, names: list[str], settings: CorpusSettings, backend: Backend, job_directory: StoragePath
) -> ScanResult:
    key_names, time_names = split_event_names(names, settings)
    if settings.session_gap is not None and len(time_names) > 1:
        raise SparkvecError(
            f"--session-gap needs one --order-by column that holds the complete time, but got {time_names}. Name only "
            "that column, or combine the columns into one. Tied events keep their input order."
        )
    columns = event_tasks.EventColumns(names[0], key_names, time_names, settings.time_format)
    event_directory = generate_unique_path(job_directory)
    write_task = partial(run_scan_task, job_directory, partial(event_tasks.write_events, columns, event_directory))
    outputs = table.map_partitions(write_task, list(dict.fromkeys(names)))
    result = ScanResult.concatenate(rows for _, rows, _ in outputs)
    files = [file for task_files, _, _ in outputs for file in task_files]
    if not files:
        return result
    if settings.session_gap is not None and not settings.time_format:
        check_time_unit(time_names[0], [number for _, _, numbers in outputs for number in numbers])
    event_format = event_tasks.find_common_format([file.format for file in files])
    paths = [file.path for file in files]
    if any(file.format != event_format for file in files):
        paths = backend.map_tasks(partial(event_tasks.convert_event_file, event_format), [(file,) for file in files])
    tokenizer = Tokenizer.from_settings(settings.model_dump())
    gap = settings.session_gap
    ticks_per_second = event_format.ticks_per_second["time"]
    task = partial(event_tasks.count_sorted_events, tokenizer, bool(time_names), gap, ticks_per_second, job_directory)
    result.partitions = [*chain(*backend.sort_events(paths, task))]
    event_directory.delete()
    return result

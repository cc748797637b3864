"""Peak memory of `sparkvec vocab` on synthetic inputs: distinct rare tokens, one huge group, and long table rows.

python benchmarks/corpus_memory.py [--master 'local[2]'] [CASE...]
"""

import argparse
import csv
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import SPARKVEC, measure_command

RARE_TOKEN_COUNT, FREQUENT_WORD_COUNT = 10_000_000, 50
SKEWED_EVENT_COUNT = 15_000_000
LONG_ROW_COUNT, LONG_ROW_BYTES = 10_000, 30_000


def write_rare_tokens(file: Path) -> None:
    with file.open("w") as stream:
        for start in range(0, RARE_TOKEN_COUNT, 10):
            rare_tokens = " ".join(f"rare{number}" for number in range(start, start + 10))
            stream.write(f"{rare_tokens} word{start // 10 % FREQUENT_WORD_COUNT}\n")


def write_skewed_events(file: Path) -> None:
    rng = np.random.default_rng(0)
    users = np.where(rng.random(SKEWED_EVENT_COUNT) < 0.9, 0, rng.integers(100_000, size=SKEWED_EVENT_COUNT))
    items, times = (rng.integers(limit, size=SKEWED_EVENT_COUNT) for limit in (50_000, 10**8))
    pq.write_table(pa.table({"user": users, "item": items, "time": times}), file)


def write_long_rows(file: Path) -> None:
    rng, words = np.random.default_rng(0), np.array([f"w{number:04}" for number in range(10_000)], object)
    texts = (" ".join(rng.choice(words, LONG_ROW_BYTES // 6)) for _ in range(LONG_ROW_COUNT))
    if file.suffix == ".parquet":
        pq.write_table(pa.table({"text": list(texts)}), file)  # a single row group
        return
    with file.open("w", newline="") as stream:
        if file.suffix == ".csv":
            csv.writer(stream).writerows([["text"], *([text] for text in texts)])
        else:
            stream.writelines(json.dumps({"text": text}) + "\n" for text in texts)


CASES = {  # the file, its writer and the options
    "rare": ("rare.txt", write_rare_tokens, []),
    "rare-max-vocab": ("rare.txt", write_rare_tokens, ["--min-count", 1, "--max-vocab", FREQUENT_WORD_COUNT]),
    "skewed": ("skewed.parquet", write_skewed_events, ["--column=item", "--group-by=user", "--order-by=time"]),
    **{name: (f"long.{name}", write_long_rows, []) for name in ("jsonl", "csv", "parquet")},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES))
    parser.add_argument("--master", help="default: in-process")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for case in arguments.cases or CASES:
            name, write_input, options = CASES[case]
            if not (file := Path(directory, name)).exists():
                write_input(file)
            command = [*SPARKVEC, "vocab", file, "--out", Path(directory, case), *options]
            measurement = measure_command(command + (["--master", arguments.master] if arguments.master else []))
            print(f"{case}: {measurement.seconds:.1f} s, peak RSS in MiB {measurement.peak_rss_mib}", flush=True)


if __name__ == "__main__":
    main()

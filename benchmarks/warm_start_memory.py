"""Peak memory of a warm start, with its export, from a large synthetic model at dim 100.

python benchmarks/warm_start_memory.py [--words 10000000] [--max-memory 2g] [other flags of sparkvec train]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measure import SPARKVEC, measure_command

WORDS_PER_LINE = 20


def write_corpus(file: Path, word_ids: np.ndarray) -> None:
    np.savetxt(file, word_ids[: len(word_ids) // WORDS_PER_LINE * WORDS_PER_LINE].reshape(-1, WORDS_PER_LINE), "w%d")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--words", type=int, default=10_000_000)
    parser.add_argument("--max-memory", default="2g")
    arguments, flags = parser.parse_known_args()
    flags += ["--min-count=1", "--epochs=1", "--keep-output", f"--max-memory={arguments.max_memory}"]
    rng, word_count = np.random.default_rng(0), arguments.words
    print(f"{word_count:,} words. The input and output matrices: {word_count * 800 >> 20:,} MiB.")
    with tempfile.TemporaryDirectory() as directory:
        write_corpus(Path(directory, "old.txt"), rng.permutation(word_count))
        # The new counts reorder the vocabulary, and a tenth of the new tokens are new words.
        write_corpus(Path(directory, "new.txt"), rng.integers(word_count * 10 // 9, size=word_count // 4))
        for name, init_flags in (("old", []), ("new", ["--init=old"])):
            command = [*SPARKVEC, "train", f"{name}.txt", "--out", name, *flags, *init_flags]
            seconds, peak_rss_mib = measure_command(command, cwd=directory)
            print(f"{'Warm start' if init_flags else 'From scratch'}: {seconds:.0f} s, peak MiB {peak_rss_mib}")


if __name__ == "__main__":
    main()

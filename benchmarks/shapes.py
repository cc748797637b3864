"""Training time for each unit of work, on other shapes of corpus and model: shapes.py CORPUS [OTHER CORPUS]...

Every case is one epoch of Skip-gram in this process, on one thread and on every core, after a run on the
corpus's head has compiled its kernel. Threads add the cost of sharing rows, which depends on where the cores lie.
`--sample 0` makes the tokens the positions. A unit is one float of one pair of input and output rows.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import sparkvec
from sparkvec.models.registry import resolve_settings

MODELS = [{}, {"dim": 50}, {"dim": 128}, {"dim": 300}, {"window": 10}, {"negative": 2}, {"negative": 15}]

with tempfile.TemporaryDirectory() as name:
    directory, corpus = Path(name), sys.argv[1]
    words = Path(corpus).read_text().split()
    (directory / "short-rows").write_text("\n".join(map(" ".join, zip(*[iter(words)] * 3, strict=False))))
    weights = 1 / np.arange(10, 1_000_010) ** 0.7
    ids = np.random.default_rng(0).choice(len(weights), (len(words) // 100, 100), p=weights / weights.sum())
    np.savetxt(directory / "synthetic-million-words", ids, fmt="w%d")

    cases = [(corpus, model) for model in MODELS] + [(other, {}) for other in sys.argv[2:]]
    cases += [(directory / "short-rows", {}), (directory / "synthetic-million-words", {"min_count": 1})]
    (directory / "head").write_text(" ".join(words[:100_000]))
    print("| Corpus | Settings | Words | ns a token: one thread, all | ps a unit |\n|---|---|---|---|---|")
    for corpus_path, overrides in cases:
        options, times = {"epochs": 1, "sample": 0, "overwrite": True} | overrides, []
        sparkvec.train(directory / "head", directory / "run", **options)
        for threads in (1, None):
            vectors = sparkvec.train(corpus_path, directory / "run", threads=threads, **options)
            times.append(1e9 / json.loads((directory / "run/metrics.json").read_text())["tokens_per_second"])
        settings = resolve_settings(overrides)
        context_size = 1.87 if Path(corpus_path).name == "short-rows" else settings.window + 1
        unit_count = context_size * (settings.negative + 1) * settings.dim
        figures = " | ".join(", ".join(f"{scale * time:.0f}" for time in times) for scale in (1, 1000 / unit_count))
        print(f"| {Path(corpus_path).name} | {overrides} | {len(vectors):,} | {figures} |", flush=True)

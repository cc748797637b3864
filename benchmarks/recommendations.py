"""Next-item accuracy and training time on a log, beside gensim and the popularity baseline.

    python benchmarks/recommendations.py SEQUENCES --gensim path/to/python

SEQUENCES has one user's items on each line, in time order. Both programs train without each line's last two items,
as whole processes, and are scored on the last item among all unseen items. gensim's epochs and scoring are chosen on
the second-last item, from cosine and input · output with several weights of popularity. Figures are means over seeds.
"""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import mean

import click
import numpy as np
import pyarrow as pa
from measure import SPARKVEC, measure_command

import sparkvec
from sparkvec.backends.machine import get_core_count
from sparkvec.evaluation.sequences import Sequences, summarize_sequences
from sparkvec.recommendation.recommender import Recommender
from sparkvec.search.approximate import SearchIndex
from sparkvec.search.exact import normalize_rows

GENSIM_SCRIPT = """
import json, sys
import numpy as np
from gensim.models import Word2Vec
model = Word2Vec(corpus_file=sys.argv[1], **json.loads(sys.argv[3]))
words = model.wv.index_to_key
counts = [model.wv.get_vecattr(word, "count") for word in words]
np.savez(sys.argv[2], words=words, counts=counts, input=model.wv.vectors, output=model.syn1neg)
"""
GENSIM_SETTINGS = {"sg": 1, "vector_size": 100, "window": 5, "negative": 11, "sample": 0, "min_count": 1}
GENSIM_EPOCHS = (10, 20, 40)
MAX_SIMILARITY_QUERIES = 5000


def compute_hit_rate(recommender: Recommender, rows: list[list[str]]) -> float:
    results = recommender.recommend_batch(pa.array([row[:-1] for row in rows])).to_pylist()
    return mean(any(entry["item"] == row[-1] for entry in result) for row, result in zip(rows, results, strict=True))


def compute_similarity_hit_rate(vectors: sparkvec.Vectors, rows: list[list[str]]) -> float:
    """`most_similar` on the last three known items of each history, without the seen items."""
    hits = []
    for *history, target in rows[:: -(-len(rows) // MAX_SIMILARITY_QUERIES)]:
        recent_items = [item for item in history if item in vectors][-3:]
        similar_items = vectors.most_similar(recent_items, topn=10 + len(history)) if recent_items else []
        hits.append(target in [str(item) for item, _ in similar_items if str(item) not in history][:10])
    return mean(hits)


def iter_gensim_recommenders(path: Path) -> Iterator[tuple[str, Recommender]]:
    """Each scoring weights the history as sparkvec does."""
    model = np.load(path)
    keys, inputs, outputs = pa.array(model["words"].tolist(), pa.large_string()), model["input"], model["output"]
    sums = normalize_rows(inputs + outputs - (inputs + outputs).mean(axis=0))
    matrices = {
        "input · output": (inputs, outputs),
        "cosine of inputs": (normalize_rows(inputs), 8 * normalize_rows(inputs)),
    }
    matrices["cosine of sums"] = sums, 8 * sums
    for (name, (history_matrix, item_matrix)), weight in product(matrices.items(), (0, 0.375, 0.75)):
        index = SearchIndex(np.column_stack([item_matrix, weight * np.log(model["counts"])]).astype(np.float32))
        yield f"{name} + {weight} log count", Recommender(keys, {}, history_matrix, np.arange(len(keys)), index)


def benchmark_gensim(python: str, rows: list[list[str]], seeds: range, directory: Path) -> None:
    corpus, model_path = directory / "train.txt", directory / "gensim.npz"
    corpus.write_text("".join(" ".join(row[:-2]) + "\n" for row in rows))

    def train_model(epoch_count: int, seed: int) -> float:
        settings = GENSIM_SETTINGS | {"epochs": epoch_count, "seed": seed, "workers": get_core_count()}
        return measure_command([python, "-c", GENSIM_SCRIPT, corpus, model_path, json.dumps(settings)]).seconds

    validation_rows, validation_rates = [row[:-1] for row in rows], {}
    for epoch_count in GENSIM_EPOCHS:
        train_model(epoch_count, 0)
        for scoring, recommender in iter_gensim_recommenders(model_path):
            validation_rates[epoch_count, scoring] = compute_hit_rate(recommender, validation_rows)
    epoch_count, scoring = max(validation_rates, key=validation_rates.get)
    seconds, hit_rates = [], []
    for seed in seeds:
        seconds.append(train_model(epoch_count, seed))
        hit_rates.append(compute_hit_rate(dict(iter_gensim_recommenders(model_path))[scoring], rows))
    print(f"gensim, {epoch_count} epochs, {scoring}: hit rate {mean(hit_rates):.4f}, {mean(seconds):.1f} s")


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.argument("sequences", type=click.Path(exists=True))
@click.argument("train_options", nargs=-1)
@click.option("--gensim", "gensim_python", metavar="PYTHON", help="An interpreter that has gensim.")
@click.option("--seeds", "seed_count", default=3, show_default=True)
def main(sequences: str, train_options: tuple[str, ...], gensim_python: str | None, seed_count: int) -> None:
    with pa.input_stream(sequences) as file:
        rows = [row for line in file.read().decode().splitlines() if len(row := line.split()) > 2]
    dataset = Sequences(sequences, pa.array(rows, pa.large_list(pa.large_string())), len(rows), 0)
    seeds, results = range(1, seed_count + 1), defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        for seed in seeds:
            command = [*SPARKVEC, "train", sequences, "--holdout", 2, "--seed", seed, "--out", f"{directory}/{seed}"]
            results["seconds"].append(measure_command([*command, *train_options]).seconds)
            vectors = sparkvec.load(f"{directory}/{seed}")
            summary = summarize_sequences(vectors, dataset)
            for name in ("hit_rate", "ndcg", "popularity_hit_rate"):
                results[name].append(summary[name])
            results["most_similar_hit_rate"].append(compute_similarity_hit_rate(vectors, rows))
        for name, values in results.items():
            print(f"sparkvec {name}: {mean(values):.4f} ({', '.join(f'{value:.4f}' for value in values)})")
        if gensim_python:
            benchmark_gensim(gensim_python, rows, seeds, Path(directory))


if __name__ == "__main__":
    main()

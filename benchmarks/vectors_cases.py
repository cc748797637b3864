"""One case of vectors.py, for one program. It also runs under gensim's older Python."""

import json
import random
import re
import sys
import time
import zlib
from itertools import pairwise
from pathlib import Path

NEIGHBOR_WORDS = 20_000  # gensim answers one word at a time, in time that grows with the square of this
TOP = 400_000
QUERY_COUNT = 2000
CANDIDATE_COUNT = 1000
CANDIDATE_QUERY_COUNT = 20_000
TEXT_COUNT = 100_000
WORDS_PER_TEXT = 20


def generate_texts(words, count):
    """Synthetic texts, with Zipf frequencies."""
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    tokens = random.Random(0).choices(words, weights, k=count * WORDS_PER_TEXT)
    return [" ".join(tokens[start : start + WORDS_PER_TEXT]) for start in range(0, len(tokens), WORDS_PER_TEXT)]


def digest_keys(keys):
    return f"{zlib.crc32(' '.join(keys).encode()):08x}"


def build_query_case(case, vectors, search_batch, embed_texts):
    """The cases whose inputs come from the vocabulary. The two functions differ between the programs."""
    words = list(vectors.key_to_index)
    queries = words[100 : 100 + (CANDIDATE_QUERY_COUNT if case == "candidates-batch" else QUERY_COUNT)]
    if case == "embed-texts":
        texts = generate_texts(words, TEXT_COUNT)
        return lambda: f"{abs(embed_texts(texts)).mean():.5f}"
    if case == "lookup":
        tokens = " ".join(generate_texts(words, TEXT_COUNT // 4)).split()
        return lambda: f"{vectors[tokens][::100].mean():.5f}"
    if case in ("similar-batch", "candidates-batch"):
        candidates = words[-CANDIDATE_COUNT:] if case == "candidates-batch" else None
        return lambda: digest_keys(neighbors[0][0] for neighbors in search_batch(queries, candidates))
    if case == "distances":
        return lambda: f"{sum(vectors.distances(word, words[-20_000:]).mean() for word in queries[:50]):.3f}"
    if case in ("mean-vector-loop", "n-similarity-loop", "doesnt-match-loop"):
        lists = [text.split() for text in generate_texts(words, 5 * QUERY_COUNT)]
        return {
            "mean-vector-loop": lambda: f"{sum(vectors.get_mean_vector(tokens) for tokens in lists).mean():.2f}",
            "n-similarity-loop": lambda: (
                f"{sum(vectors.n_similarity(*pair) for pair in pairwise(lists)) / len(lists):.5f}"
            ),
            "doesnt-match-loop": lambda: digest_keys(map(vectors.doesnt_match, lists)),
        }[case]
    search = vectors.most_similar if case == "similar-loop" else vectors.most_similar_cosmul
    return lambda: digest_keys(search(queries[i : i + 2], queries[i + 2])[0][0] for i in range(300))


def build_sparkvec_case(case, inputs):
    import sparkvec.vectors
    from sparkvec.cli import commands

    model = inputs["model"]
    out = inputs["out"]
    if case.startswith("import"):
        return lambda: len(sparkvec.load(inputs["large.txt" if case == "import-text" else "large.bin"]))
    if case == "similar":
        return lambda: commands(["similar", model, inputs["word"]], standalone_mode=False)

    vectors = sparkvec.load(model, NEIGHBOR_WORDS if case == "neighbors" else TOP)
    if case == "analogies":
        from sparkvec.evaluation import analogy_accuracy

        return lambda: round(analogy_accuracy(vectors, inputs["analogies"], TOP), 5)
    if case == "evaluate":  # both rules, the intervals, the figures and the page; gensim gives 3CosAdd alone
        return lambda: round(sparkvec.evaluate(vectors, out, inputs["analogies"])[0]["accuracy"], 5)
    if case == "neighbors":
        return lambda: sparkvec.neighbors(vectors, out) and len(vectors)

    def search_batch(queries, candidates):
        return vectors.most_similar_batch(queries, candidates=candidates)

    if case.startswith("export"):
        return lambda: sparkvec.export(vectors, out, case.replace("export", "word2vec"))
    return build_query_case(case, vectors, search_batch, vectors.embed_texts)


def build_gensim_case(case, inputs):
    import numpy as np
    from gensim.models import KeyedVectors

    load_vectors = KeyedVectors.load_word2vec_format
    if case == "prepare":
        return lambda: load_vectors(inputs["binary"], binary=True).save(inputs["keyed"], separately=["vectors"])
    if case.startswith("import"):
        binary = case == "import-binary"
        return lambda: len(load_vectors(inputs["large.bin" if binary else "large.txt"], binary=binary))
    if case == "similar":
        return lambda: print(KeyedVectors.load(inputs["keyed"], mmap="r").most_similar(inputs["word"]))

    vectors = KeyedVectors.load(inputs["keyed"])
    if case in ("analogies", "evaluate"):
        return lambda: round(vectors.evaluate_word_analogies(inputs["analogies"], restrict_vocab=TOP)[0], 5)
    if case == "neighbors":
        words = vectors.index_to_key[:NEIGHBOR_WORDS]
        return lambda: len([vectors.most_similar(word, restrict_vocab=len(words)) for word in words])

    def search_batch(queries, candidates):
        subset = vectors.vectors_for_all(candidates) if candidates else None
        return [subset.similar_by_vector(vectors[word]) if subset else vectors.most_similar(word) for word in queries]

    def embed_texts(texts):
        return np.array([vectors.get_mean_vector(text.split(), pre_normalize=False) for text in texts])

    if case.startswith("export"):
        return lambda: vectors.save_word2vec_format(inputs["out"], binary=case == "export-binary")
    return build_query_case(case, vectors, search_batch, embed_texts)


if __name__ == "__main__":
    program, case, inputs = sys.argv[1:]
    run_case = {"sparkvec": build_sparkvec_case, "gensim": build_gensim_case}[program](case, json.loads(inputs))
    start_time = time.perf_counter()
    result = run_case()
    seconds = time.perf_counter() - start_time
    # Linux only. getrusage would report the peak of the parent that forked this process.
    peak_rss_mib = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024
    print(json.dumps({"call": seconds, "peak": peak_rss_mib, "result": "–" if result is None else result}))

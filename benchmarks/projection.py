"""Print the cost model's projections for docs/cluster.md. Nothing is trained; the counts follow Zipf's law."""

import numpy as np

from sparkvec.backends.protocol import Resources
from sparkvec.backends.worker_memory import format_byte_size
from sparkvec.models.registry import resolve_settings
from sparkvec.models.word2vec.cost_model import Word2VecCostModel
from sparkvec.numerics.layout import TOKENS_PER_BLOCK
from sparkvec.training.planner import CountHistogram, Workload, make_plan

CORE_COUNT = 16
CASES = {  # the vocabulary's size, the token count, an executor's memory for Python, and the settings
    "Text": (3_000_000, 10**11, 16 << 30, {"dim": 300, "epochs": 5}),
    "Items": (
        200_000_000,
        2 * 10**10,
        32 << 30,
        {"dim": 100, "epochs": 5, "sample": 0, "negative": 11, "window": 10, "window_mode": "forward"},
    ),
}


def build_zipf_histogram(vocabulary_size, token_count):
    edges = np.unique(np.geomspace(1, vocabulary_size + 1, 200).round())
    masses = np.diff(np.log(edges))
    return CountHistogram(np.maximum(token_count * masses / masses.sum() / np.diff(edges), 1), np.diff(edges))


def main():
    for name, (vocabulary_size, token_count, memory_bytes, settings) in CASES.items():
        histogram = build_zipf_histogram(vocabulary_size, token_count)
        workload = Workload(vocabulary_size, token_count, token_count // TOKENS_PER_BLOCK, False, histogram)
        for count in (1, 8, 64):
            resources = Resources(False, count * CORE_COUNT, count, CORE_COUNT, memory_bytes, None, CORE_COUNT)
            plan = make_plan(Word2VecCostModel(resolve_settings(settings), workload), resources)
            cells = [name, count, f"{plan.replica_count} × {plan.thread_count}", plan.round_count]
            cells += [f"{plan.working_set_fraction:.0%}", f"{(plan.seconds - plan.exchange_seconds) / 60:,.0f} min"]
            cells += [
                f"{plan.exchange_seconds / 60:,.0f} min",
                *map(format_byte_size, (plan.memory_bytes, plan.storage_bytes)),
            ]
            print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()

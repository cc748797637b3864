from contextlib import suppress
from dataclasses import replace

import pytest

from benchmarks.projection import build_zipf_histogram
from sparkvec.backends.protocol import Resources
from sparkvec.backends.worker_memory import BUSY_WORKER_BYTES, IDLE_WORKER_FRACTION
from sparkvec.errors import SparkvecError
from sparkvec.models.glove.cost_model import GloveCostModel
from sparkvec.models.registry import resolve_settings
from sparkvec.models.word2vec.cost_model import Word2VecCostModel
from sparkvec.training.planner import Workload, make_plan

LAPTOP = Resources(True, 8, 1, 8, 16 << 30, None)
CLUSTER = Resources(False, 512, 64, 8, 8 << 30, "spark.executor.memoryOverhead")


def build_plan(resources, vocabulary_size, token_count, **overrides):
    settings = resolve_settings(overrides)
    workload = Workload(
        vocabulary_size,
        token_count,
        -(-token_count // 2000),
        resources.is_local,
        build_zipf_histogram(vocabulary_size, token_count),
    )
    if settings.model == "glove":
        return make_plan(GloveCostModel(settings, workload, 2 * token_count), resources)
    return make_plan(Word2VecCostModel(settings, workload), resources)


@pytest.mark.parametrize("model", ["skipgram", "glove"])
def test_make_plan_uses_one_replica_in_local_mode(model):
    plan = build_plan(LAPTOP, 70_000, 17_000_000, model=model)
    assert (plan.replica_count, plan.thread_count) == (1, 8)


def test_make_plan_scales_replicas_with_corpus():
    small, medium, large = (build_plan(CLUSTER, 500_000, token_count) for token_count in (10**6, 10**9, 10**11))
    assert 1 == small.replica_count < medium.replica_count < large.replica_count == 64
    assert large.thread_count == 8 and large.round_count >= 16


def test_make_plan_chooses_rounds_by_merge_rule():
    assert build_plan(LAPTOP, 70_000, 17_000_000, replicas=16, epochs=1).round_count == 16
    assert build_plan(LAPTOP, 70_000, 17_000_000, replicas=16, merge="mean").round_count == 5


def test_make_plan_rejects_oversized_model_and_names_setting():
    with pytest.raises(SparkvecError, match=r"need 24.3 GiB.*has 8.0 GiB.*spark.executor.memoryOverhead=25g"):
        build_plan(CLUSTER, 10_000_000, 10**10, dim=300, loss="hierarchical", replicas=1)


@pytest.mark.parametrize("resources", [LAPTOP, CLUSTER], ids=["laptop", "cluster"])
@pytest.mark.parametrize("settings", [{}, {"subwords": True}, {"model": "cbow", "replicas": 4}], ids=str)
def test_make_plan_shortens_rounds_until_working_sets_fit(resources, settings):
    plan = build_plan(resources, 20_000_000, 10**10, dim=300, **settings)
    assert plan.has_working_sets and plan.working_set_fraction < 0.3
    assert plan.executor_memory_bytes <= resources.memory_bytes
    limited_plan = build_plan(resources, 20_000_000, 10**10, dim=300, max_memory="9g", **settings)
    assert limited_plan.memory_bytes <= 9 << 30
    assert limited_plan.round_count * limited_plan.replica_count >= plan.round_count * plan.replica_count


def test_make_plan_holds_whole_model_that_fits():
    assert not build_plan(LAPTOP, 1_000_000, 10**8, max_memory="2g").has_working_sets


def test_make_plan_limits_rows_to_what_max_memory_leaves():
    plan = build_plan(LAPTOP, 1_000_000, 10**8, max_memory="760m")
    assert plan.has_working_sets and 0.15 < plan.working_set_fraction < 0.25


def test_make_plan_rejects_limit_under_which_working_sets_would_take_more():
    with pytest.raises(SparkvecError, match="need 572 MiB in a process, but --max-memory is 560m"):
        build_plan(LAPTOP, 70_000, 17_000_000, max_memory="560m")


@pytest.mark.parametrize("settings", [{}, {"replicas": 2}, {"subwords": True}], ids=str)
def test_make_plan_never_exceeds_max_memory_or_takes_more_under_less(settings):
    process_sizes = []
    for limit in range(100, 3000, 50):
        with suppress(SparkvecError):
            plan = build_plan(LAPTOP, 500_000, 10**8, max_memory=f"{limit}m", **settings)
            assert plan.process_bytes <= limit << 20
            process_sizes.append(plan.process_bytes)
    assert len(process_sizes) > 30 and process_sizes == sorted(process_sizes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rounds": 2}, "more --rounds"),
        ({"loss": "hierarchical"}, "with --loss negative"),
        ({"max_memory": "1k"}, "1k"),
    ],
)
def test_make_plan_rejects_plan_above_max_memory(settings, message):
    with pytest.raises(SparkvecError, match=f"--max-memory is.*{message}"):
        build_plan(LAPTOP, 10_000_000, 10**9, **{"max_memory": "3g"} | settings)


def test_make_plan_partitions_glove_to_fit_memory():
    plan = build_plan(Resources(True, 1, 1, 1, 8 << 30, None), 10_000_000, 10**9, dim=300, model="glove")
    assert plan.replica_count >= 4 and plan.memory_bytes <= 8 << 30


def test_cost_model_rejects_softmax_over_large_vocabulary():
    with pytest.raises(SparkvecError, match=r"20,000 words.*negative.*hierarchical"):
        build_plan(LAPTOP, 20_001, 10**6, loss="softmax")


def test_make_plan_counts_every_python_worker():
    resources = replace(CLUSTER, worker_count=8)
    small_plan, large_plan = (build_plan(resources, size, 10**10, loss="hierarchical") for size in (1000, 3_000_000))
    assert small_plan.executor_memory_bytes >= 8 * BUSY_WORKER_BYTES
    assert large_plan.executor_memory_bytes == large_plan.memory_bytes + 7 * int(
        IDLE_WORKER_FRACTION * BUSY_WORKER_BYTES
    )
    with pytest.raises(SparkvecError, match="7 other Python worker"):
        build_plan(
            replace(resources, memory_bytes=large_plan.memory_bytes + 1),
            3_000_000,
            10**10,
            loss="hierarchical",
            replicas=64,
        )


def test_make_plan_runs_several_replicas_on_many_core_executors():
    plan = build_plan(Resources(False, 256, 4, 64, 64 << 30, None), 500_000, 10**11)
    assert (plan.replica_count, plan.thread_count) == (16, 16)


def test_make_plan_uses_all_cores_of_single_slot_executors():
    plan = build_plan(Resources(False, 4, 4, 16, 8 << 30, None, 1), 500_000, 10**10, replicas=8)
    assert plan.thread_count == 16


@pytest.mark.parametrize(("token_count", "expected_replica_count"), [(10**6, 1), (10**11, 5)])
def test_make_plan_uses_granted_executors(token_count, expected_replica_count):
    requested_counts = []

    def request_executors(executor_count):
        requested_counts.append(executor_count)
        return replace(CLUSTER, slot_count=40, executor_count=5)

    resources = Resources(False, 8, 1, 8, 8 << 30, None, 8, 4096, request_executors)
    assert build_plan(resources, 500_000, token_count).replica_count == expected_replica_count
    assert [count > 5 for count in requested_counts] == [True] * (expected_replica_count > 1)

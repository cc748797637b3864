"""Reading format 1 manifests. The migration runs in memory; the next command that writes stores format 2."""

from sparkvec.run_directory.manifest import Json

# Marks a fingerprint that was computed as in format 1, from names, sizes and modification times alone.
FORMAT_1_FINGERPRINT_PREFIX = "format-1:"

_FINGERPRINT_KEYS = frozendict(corpus="corpus_fingerprint", init="init_fingerprint")
_METADATA_KEYS = frozendict(
    tokens="token_count",
    blocks="block_counts",
    pairs="adjacent_pair_count",
    cells="nonzero_count",
    round="completed_round_count",
    threads="initial_thread_count",
    losses="epoch_loss_totals",
    seconds="elapsed_seconds",
)
_CHECKPOINT_DIRECTORIES = frozendict(
    statistics="sampling_tables", cells="cooccurrence_blocks", words="word_parameters", contexts="context_parameters"
)


def _migrate_spec(key: Json) -> Json:
    settings = {name: value for name, value in key.items() if name not in _FINGERPRINT_KEYS}
    fingerprints = {new: FORMAT_1_FINGERPRINT_PREFIX + key[old] for old, new in _FINGERPRINT_KEYS.items() if old in key}
    if "words" in settings:
        settings["vocabulary_size"] = settings.pop("words")
    return {"cache_key": settings | fingerprints, "settings": settings}


def _migrate_stage(stage: Json) -> Json:
    metadata = {_METADATA_KEYS.get(name, name): value for name, value in stage["facts"].items()}
    return _migrate_spec(stage["key"]) | {"files": stage["files"], "metadata": metadata}


def _migrate_pending_run(pending: Json) -> Json:
    checkpoint = pending["checkpoint"] and _migrate_stage(pending["checkpoint"])
    if checkpoint:
        paths = ((*name.split("/"), path) for name, path in checkpoint["files"].items())
        checkpoint["files"] = {f"{_CHECKPOINT_DIRECTORIES.get(old, old)}/{part}": path for old, part, path in paths}
    return {
        "specs": {name: _migrate_spec(key) for name, key in pending["keys"].items()},
        "stages": {name: _migrate_stage(stage) for name, stage in pending["stages"].items()},
        "checkpoint": checkpoint,
        "failed": pending["refused"],
    }


def migrate_format_1(document: Json) -> Json:
    """The format 2 equivalent of a format 1 manifest."""
    stages = {name: _migrate_stage(stage) for name, stage in document["stages"].items()}
    for name in stages.keys() - {"vocab", "corpus", "cooccurrence"}:
        # Format 1 has one `settings`, which may be an earlier command's. The stage's own key takes precedence.
        stage_settings = stages[name]["settings"]
        stages[name]["settings"] = document["settings"] | (stage_settings if "min_count" in stage_settings else {})
    return {
        "artifact_type": "neighbors" if document["kind"] == "table of neighbours" else document["kind"],
        "stages": stages,
        "pending": document["pending"] and _migrate_pending_run(document["pending"]),
        "publication": {"checksums": {}, "obsolete_files": document["stale"]} if "stale" in document else None,
    }

"""Rejecting a model that was trained on the items that it is asked to predict."""

from collections.abc import Iterable, Sequence

from sparkvec.errors import SparkvecError
from sparkvec.run_directory.manifest import read_manifest
from sparkvec.run_directory.training_corpus import TrainingCorpus
from sparkvec.storage.paths import StoragePath
from sparkvec.vectors import Vectors
from sparkvec.vectors.io.export_target import resolve_links


def list_holdout_corpora(files: Iterable[StoragePath]) -> list[TrainingCorpus]:
    """The corpus of each run that has some of `files` in its `holdout/`."""
    corpora = []
    for directory in {resolve_links(file).parent for file in files}:
        manifest = read_manifest(directory.parent) if directory.name == "holdout" else None
        if manifest and "vocab" in manifest.stages:
            corpora += TrainingCorpus.list_from_stage(manifest.stages["vocab"])
    return corpora


def reject_leak(label: str, vectors: Vectors, dataset_name: str, holdout_corpora: Sequence[TrainingCorpus]) -> None:
    """Raise `SparkvecError` if `vectors` were trained on the targets that one of `holdout_corpora` held out."""
    for holdout_corpus in holdout_corpora:
        for corpus in vectors.training_corpora:
            if corpus.includes_targets_of(holdout_corpus):
                cause = "with another grouping or order of its events" if corpus.holdout else "with holdout = 0"
                raise SparkvecError(
                    f"{label} was trained on the items that it would predict in {dataset_name}: it read the same "
                    f"corpus {cause}. Train it with --holdout {holdout_corpus.holdout} and the same --group-by, "
                    "--order-by and --session-gap as the run of that holdout, or evaluate it on later events."
                )

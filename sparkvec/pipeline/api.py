"""`sparkvec.train`, `sparkvec.vocab` and `sparkvec.cooccur`."""

import inspect
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Unpack, get_args, get_type_hints

from sparkvec.backends.selection import BackendSelector, Session
from sparkvec.config import Settings
from sparkvec.config.training_settings import CooccurrenceOptions, CountingOptions, TrainingOptions
from sparkvec.models.registry import COOCCURRENCE_MODEL
from sparkvec.pipeline.commands import run_counting, run_training
from sparkvec.pipeline.request import Request
from sparkvec.storage.paths import PathLike, translate_system_errors
from sparkvec.training.epochs import EpochResult
from sparkvec.vectors import Vectors
from sparkvec.vectors.io.run_files import load_trained_run

COMMAND_OPTION_DESCRIPTIONS = frozendict(
    config="A TOML file of settings, which the other options override.",
    master="A Spark master, an sc:// address, or in-process. Default: in-process, or local[*] from 1 GB of input.",
    overwrite="Replace an earlier result in the run directory.",
)


def _describe_option(name: str) -> str:
    if name in COMMAND_OPTION_DESCRIPTIONS:
        return COMMAND_OPTION_DESCRIPTIONS[name]
    field = Settings.model_fields[name]
    return f"{field.description}" + ("" if field.default is None else f" Default: {field.default!r}.")


def _document_options[F: Callable[..., Any]](function: F) -> F:
    """Expand `**options: Unpack[...]` in the signature that notebooks complete from, and in the docstring's Args."""
    signature = inspect.signature(function)
    *parameters, options = signature.parameters.values()
    option_types = get_type_hints(get_args(options.annotation)[0])
    for name, annotation in option_types.items():
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    descriptions = "\n".join(f"    {name}: {_describe_option(name)}" for name in option_types)
    function.__doc__ = f"{(function.__doc__ or '').rstrip()}\n{descriptions}\n"
    return function


@_document_options
def train(
    corpus: Any = None,
    out: PathLike | None = None,
    *,
    spark: Session | None = None,
    analogies: PathLike | Sequence[PathLike] | None = None,
    pairs: PathLike | Sequence[PathLike] | None = None,
    callback: Callable[[EpochResult], object] | None = None,
    **options: Unpack[TrainingOptions],
) -> Vectors:
    """Train vectors, save them in a run directory, and return them. The same call resumes an interrupted run.

    Args:
        corpus: A path, directory or glob, or a list of these; a Spark, pandas or Arrow table; a list of token
            lists; or a directory that `vocab` or `cooccur` wrote.
        out: The run directory. Without it nothing is saved, and any executors must be on this machine.
        spark: A session to run on, which is left running. An active session is used too.
        analogies: Files of analogy questions, which are scored after each epoch.
        pairs: Files of rated word pairs, which are scored after each epoch.
        callback: Called with an `EpochResult` after each epoch. If it raises, the run in `out` can be resumed.
    """
    request = Request.from_options(
        corpus=corpus, out=out, analogies=analogies, pairs=pairs, callback=callback, **options
    )
    with translate_system_errors(), ExitStack() as stack:
        if not (out := request.out):
            out = tempfile.mkdtemp(prefix="sparkvec-")
            stack.callback(shutil.rmtree, out, ignore_errors=True)
        with BackendSelector(spark, request.master) as backends:
            run_training(replace(request, out=out), backends)
        vectors = load_trained_run(out, is_temporary=not request.out)
        stack.pop_all()
        return vectors


@_document_options
def vocab(corpus: Any, out: PathLike, *, spark: Session | None = None, **options: Unpack[CountingOptions]) -> None:
    """Count and encode a corpus, so that `out` can replace it as the input of `train`.

    Args:
        corpus: As for `train`.
        out: The directory to write.
        spark: As for `train`.
    """
    request = Request.from_options(corpus=corpus, out=out, **options)
    with BackendSelector(spark, request.master) as backends:
        run_counting(request, backends)


@_document_options
def cooccur(
    corpus: Any, out: PathLike, *, spark: Session | None = None, **options: Unpack[CooccurrenceOptions]
) -> None:
    """Like `vocab`, and also count the co-occurrence matrix for GloVe.

    Args:
        corpus: As for `train`.
        out: The directory to write.
        spark: As for `train`.
    """
    request = Request.from_options(corpus=corpus, out=out, **options)
    with BackendSelector(spark, request.master) as backends:
        run_counting(request, backends, COOCCURRENCE_MODEL)

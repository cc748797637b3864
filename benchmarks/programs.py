"""The command that runs a workload in each interface of sparkvec, and in each peer.

Settings are sparkvec's. A peer gets the equivalent ones, and its own default rate. None marks an unsupported workload.
"""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

import click
from measure import SPARKVEC

import sparkvec.ml
from sparkvec.models.registry import resolve_settings

BENCHMARK_DIRECTORY = Path(__file__).absolute().parent
THREAD_COUNT = os.process_cpu_count()
EXISTING_PATH = click.Path(exists=True, path_type=Path)


def _format_flag(name, value):
    flag = name.replace("_", "-")
    return {"true": f"--{flag}", "false": f"--no-{flag}"}.get(str(value).lower(), f"--{flag}={value}")


class Workload(NamedTuple):
    subcommand: str  # train, vocab or cooccur
    corpus: Path
    overrides: dict

    @property
    def settings(self):
        return resolve_settings(self.overrides | ({"model": "glove"} if self.subcommand == "cooccur" else {}))

    @property
    def sample(self):
        return 1e-4 if self.settings.sample is None else self.settings.sample

    @property
    def arguments(self):
        flags = [_format_flag(name, value) for name, value in self.overrides.items()]
        return [self.corpus, "--out", "out", *flags]

    def is_word2vec(self, *losses):
        return self.subcommand == "train" and self.settings.model != "glove" and self.settings.loss in losses


def _format_options(values):
    return [word for name, value in values.items() for word in (f"-{name}", value)]


def build_cli_command(workload):
    return [*SPARKVEC, workload.subcommand, *workload.arguments]


def build_python_command(workload):
    script = (
        f"import sparkvec; sparkvec.{workload.subcommand}({str(workload.corpus)!r}, 'out', **{workload.overrides!r})"
    )
    return [sys.executable, "-c", script]


def build_submit_command(workload):
    directory, job = Path(sys.executable).parent, BENCHMARK_DIRECTORY.parent / f"jobs/{workload.subcommand}.py"
    return [
        "env",
        f"PATH={directory}:{os.environ['PATH']}",
        "spark-submit",
        "--master=local[*]",
        job,
        *workload.arguments,
    ]


def build_ml_command(workload):
    if workload.subcommand != "train":
        return None
    estimator = sparkvec.ml.GloVe if workload.settings.model == "glove" else sparkvec.ml.Word2Vec
    params = {
        param: workload.overrides[name]
        for param, name in estimator._setting_names.items()
        if name in workload.overrides
    }
    return [
        sys.executable,
        BENCHMARK_DIRECTORY / "fit.py",
        f"sparkvec.ml:{estimator.__name__}",
        workload.corpus,
        "out",
        json.dumps(params),
    ]


def build_mllib_command(_, workload):
    """MLlib has hierarchical Skip-gram alone. It gets a partition for each core, unless replicas are given."""
    if not workload.is_word2vec("hierarchical") or workload.settings.model != "skipgram":
        return None
    params = {param: getattr(workload.settings, name) for param, name in sparkvec.ml.Word2Vec._setting_names.items()}
    params = {name: params[name] for name in ("vectorSize", "windowSize", "minCount", "maxIter", "seed")}
    params["maxIter"] = params["maxIter"] or 5
    params["numPartitions"] = workload.settings.replicas or THREAD_COUNT
    return [
        sys.executable,
        BENCHMARK_DIRECTORY / "fit.py",
        "pyspark.ml.feature:Word2Vec",
        workload.corpus,
        "out",
        json.dumps(params),
    ]


def build_gensim_command(interpreter, workload):
    settings = workload.settings
    if not workload.is_word2vec("negative", "hierarchical"):
        return None
    peer_options = {
        "sg": int(settings.model == "skipgram"),
        "hs": int(settings.loss == "hierarchical"),
        "negative": settings.negative if settings.loss == "negative" else 0,
        "alpha": 0.025 if settings.model == "skipgram" else 0.05,
        "vector_size": settings.dim,
        "sample": workload.sample,
        "workers": THREAD_COUNT,
        "epochs": settings.epochs or 5,
    } | settings.model_dump(include={"window", "min_count", "seed"})
    if settings.subwords:
        peer_options |= {"min_n": settings.min_ngram, "max_n": settings.max_ngram, "bucket": settings.buckets}
    return [interpreter, BENCHMARK_DIRECTORY / "train_gensim.py", workload.corpus, "out", json.dumps(peer_options)]


def build_fasttext_command(binary, workload):
    settings = workload.settings
    if not workload.is_word2vec("negative", "hierarchical", "softmax"):
        return None
    peer_options = {
        "input": workload.corpus,
        "output": "out",
        "dim": settings.dim,
        "ws": settings.window,
        "minn": settings.min_ngram * settings.subwords,
        "maxn": settings.max_ngram * settings.subwords,
    }
    peer_options |= {
        "loss": {"negative": "ns", "hierarchical": "hs"}.get(settings.loss, "softmax"),
        "t": workload.sample or 1,
    }
    peer_options |= {
        "neg": settings.negative,
        "epoch": settings.epochs or 5,
        "minCount": settings.min_count,
        "thread": THREAD_COUNT,
    }
    return [
        "sh",
        "-ec",
        shlex.join(map(str, [binary, settings.model, *_format_options(peer_options)])) + "; mv out.vec out",
    ]


def build_pword2vec_command(binary, workload):
    settings = workload.settings
    if not workload.is_word2vec("negative") or settings.model != "skipgram" or settings.subwords:
        return None
    peer_options = {
        "train": workload.corpus,
        "output": "out",
        "size": settings.dim,
        "window": settings.window,
        "binary": 1,
    }
    peer_options |= {"negative": settings.negative, "sample": workload.sample, "threads": THREAD_COUNT, "alpha": 0.025}
    peer_options |= {
        "iter": settings.epochs or 5,
        "min-count": settings.min_count,
        "batch-size": 2 * settings.window + 1,
    }
    return [binary, *_format_options(peer_options)]


def build_stanford_command(directory, workload):
    settings, binaries, text = workload.settings, shlex.quote(str(directory)), shlex.quote(str(workload.corpus))
    if workload.subcommand == "train" and settings.model != "glove":
        return None
    stages = [
        f"{binaries}/vocab_count -min-count {settings.min_count} < {text} > vocab",
        f"{binaries}/cooccur -memory 4 -vocab-file vocab -window-size {settings.window} < {text} > cooccurrences",
        f"{binaries}/shuffle -memory 4 -seed {settings.seed} < cooccurrences > shuffled",
        f"{binaries}/glove -input-file shuffled -vocab-file vocab -save-file out -threads {THREAD_COUNT} "
        f"-seed {settings.seed} -x-max {settings.x_max} -iter {settings.epochs} "
        f"-vector-size {settings.dim}; mv out.txt out",
    ]
    return ["sh", "-ec", "\n".join(stages[: {"vocab": 1, "cooccur": 2, "train": 4}[workload.subcommand]])]


INTERFACES = {
    "cli": build_cli_command,
    "cli-spark": lambda workload: [*build_cli_command(workload), "--master=local[*]"],
    "python": build_python_command,
    "submit": build_submit_command,
    "ml": build_ml_command,
}
PEERS = {
    "gensim": build_gensim_command,
    "pword2vec": build_pword2vec_command,
    "fasttext": build_fasttext_command,
    "stanford": build_stanford_command,
    "mllib": build_mllib_command,
}


def add_peer_options(command):
    """Add an option for each peer; its value is the peer's first argument."""
    for option in (
        click.option("--mllib", is_flag=True, help="Time MLlib too."),
        click.option("--stanford", type=EXISTING_PATH, help="The directory of Stanford GloVe's binaries."),
        click.option("--fasttext", type=EXISTING_PATH, help="The fasttext binary."),
        click.option("--pword2vec", type=EXISTING_PATH, help="The pWord2Vec binary."),
        click.option("--gensim", type=EXISTING_PATH, help="A Python interpreter that has gensim."),
    ):
        command = option(command)
    return command

"""Time every feature through every interface, with peak memory, beside each peer that is named and has the feature.

    python benchmarks/features.py CORPUS --analogies questions-words.txt --gensim PYTHON --stanford DIRECTORY ...

Full softmax gets the 2,000 most frequent words and one epoch. `items` trains on the log that --sequences names.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import click
from measure import SPARKVEC, measure_command
from programs import BENCHMARK_DIRECTORY, EXISTING_PATH, INTERFACES, Workload, add_peer_options
from train import compare_programs

TRAINING = {
    "vocab": ("vocab", {}),
    "phrases": ("vocab", {"phrases": 1}),
    "cooccur": ("cooccur", {}),
    "skipgram": ("train", {}),
    "cbow": ("train", {"model": "cbow"}),
    "glove": ("train", {"model": "glove", "x_max": 10}),
    "subwords": ("train", {"subwords": True}),
    "items": ("train", {"preset": "items", "epochs": 20}),
    "skipgram-hierarchical": ("train", {"loss": "hierarchical"}),
    "cbow-hierarchical": ("train", {"model": "cbow", "loss": "hierarchical"}),
    "skipgram-softmax": ("train", {"loss": "softmax", "max_vocab": 2000, "epochs": 1}),
    "cbow-softmax": ("train", {"model": "cbow", "loss": "softmax", "max_vocab": 2000, "epochs": 1}),
}
FEATURES = [*TRAINING, "vectors", "transform"]


def run_script(name, *arguments):
    subprocess.run([sys.executable, BENCHMARK_DIRECTORY / name, *map(str, arguments)], check=True)


@click.command(help=__doc__)
@click.argument("corpus", type=EXISTING_PATH)
@click.option("--analogies", type=EXISTING_PATH, required=True)
@click.option("--feature", "features", multiple=True, type=click.Choice(FEATURES), default=FEATURES)
@click.option("--interface", "interfaces", multiple=True, type=click.Choice(list(INTERFACES)), default=list(INTERFACES))
@click.option("--sequences", type=EXISTING_PATH, help="One user's items on each line; without it `items` is skipped.")
@click.option("--epochs", default=5, show_default=True, help="For Skip-gram and CBOW on CORPUS.")
@click.option("--repeats", default=3, show_default=True, help="A peer's training runs once.")
@add_peer_options
def main(corpus, analogies, features, interfaces, sequences, epochs, repeats, **peers):
    for feature in features:
        print(f"\n# {feature}", flush=True)
        if feature in TRAINING:
            subcommand, overrides = TRAINING[feature]
            if subcommand == "train" and overrides.get("model") != "glove":
                overrides = {"epochs": epochs} | overrides
            # phrases.py and recommendations.py time the peers of those features. No peer cuts its vocabulary by rank.
            supported_peers = peers if overrides.keys().isdisjoint({"phrases", "preset", "max_vocab"}) else {}
            input_path, questions = (sequences, None) if feature == "items" else (corpus, analogies)
            if input_path:
                workload = Workload(subcommand, input_path.absolute(), overrides)
                compare_programs(workload, interfaces, supported_peers, questions, repeats, peer_repeats=1)
        elif feature == "transform":
            run_script("ml.py", corpus, "--analogies", analogies)
        elif peers["gensim"]:
            with tempfile.TemporaryDirectory() as directory:
                measure_command([*SPARKVEC, "train", corpus, "--out", model := Path(directory, "run")])
                run_script(
                    "vectors.py", model, "--analogies", analogies, "--gensim", peers["gensim"], "--repeats", repeats
                )
        else:
            print("Set --gensim to time evaluate, neighbors, import and export.")


if __name__ == "__main__":
    main()

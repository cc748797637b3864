"""A synthetic corpus with planted analogies, for the demo and the tests.

A word such as `fox_young` has two features, an animal and a trait. Each sentence holds one such word and context
words for both features, so good vectors satisfy fox_young : fox_old = owl_young : owl_old.
"""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np

ANIMALS = "ant bat bee cat cow dog eel elk emu fox gnu hen jay koi owl pig ram rat yak cod".split()  # noqa: SIM905
TRAITS = ["young", "old", "wild", "tame", "toy"]
CONTEXT_WORDS_PER_FEATURE = 4
NOISE_PROBABILITY = 0.2  # GloVe learns only from pairs that occur, so unrelated words must sometimes co-occur


class SyntheticDataset(NamedTuple):
    corpus: Path
    questions: Path


def generate_sentences(sentence_count: int = 40_000, seed: int = 0) -> list[list[str]]:
    rng = np.random.default_rng(seed)
    animal_ids = rng.integers(len(ANIMALS), size=sentence_count)
    trait_ids = rng.integers(len(TRAITS), size=sentence_count)
    columns = [np.array([[f"{animal}_{trait}" for trait in TRAITS] for animal in ANIMALS])[animal_ids, trait_ids]]
    # Each feature has two context words in a sentence.
    for names, true_ids in ((ANIMALS, animal_ids), (TRAITS, trait_ids)) * 2:
        is_noise = rng.random(sentence_count) < NOISE_PROBABILITY
        feature_ids = np.where(is_noise, rng.integers(len(names), size=sentence_count), true_ids)
        context_words = np.array([[f"{name}{index}" for index in range(CONTEXT_WORDS_PER_FEATURE)] for name in names])
        columns.append(context_words[feature_ids, rng.integers(CONTEXT_WORDS_PER_FEATURE, size=sentence_count)])
    sentences: list[list[str]] = rng.permuted(np.column_stack(columns), axis=1).tolist()
    return sentences


def write_dataset(directory: Path, sentence_count: int = 40_000, seed: int = 0) -> SyntheticDataset:
    """Write a corpus of `sentence_count` sentences, and its analogy questions, into `directory`."""
    lines = []
    for first, second in itertools.combinations(TRAITS, 2):
        lines.append(f": {first}-{second}")
        lines += [f"{a}_{first} {a}_{second} {c}_{first} {c}_{second}" for a, c in itertools.pairwise(ANIMALS)]
    directory.mkdir(parents=True, exist_ok=True)
    dataset = SyntheticDataset(directory / "planted.txt", directory / "planted-questions.txt")
    sentences = generate_sentences(sentence_count, seed)
    dataset.corpus.write_text("".join(" ".join(sentence) + "\n" for sentence in sentences), encoding="utf-8")
    dataset.questions.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return dataset

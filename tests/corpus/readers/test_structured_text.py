import random
import re
import subprocess

import pytest

from sparkvec.corpus import counting_tasks
from sparkvec.corpus.readers import text_reader
from sparkvec.corpus.sources import files
from sparkvec.errors import SparkvecError

ITEMS = ["whole milk", "soda", "rolls/buns", "brown bread", "citrus fruit", "other fresh vegetables"]
BASKETS = [random.Random(seed).sample(ITEMS, 1 + seed % 4) for seed in range(40)]


@pytest.mark.parametrize("joiner", [",", ", ", ";", " | "])
def test_item_lists_are_rejected_with_working_separator(runner, write_file, joiner):
    lines = list(map(joiner.join, BASKETS))
    quoted_lines = [f'"{line}"' for line in lines]
    for corpus, settings in (
        (write_file("a.txt", "\n".join(lines)), {}),
        (write_file("a.csv", "\n".join(quoted_lines)), {"header": False}),
        (write_file("b.csv", "\n".join(["id,items", *(f"1,{line}" for line in quoted_lines)])), {"column": "items"}),
        ({"items": lines}, {}),
    ):
        with pytest.raises(SparkvecError, match=re.escape(f"Set --separator '{joiner.strip()}'")):
            runner.count_words(corpus, **settings)
        assert runner.read_sequences(corpus, separator=joiner.strip(), **settings) == BASKETS


def test_space_separator_splits_item_lists_at_whitespace(runner):
    lines = ["1, 2,\t3", "4, 5, 6"]
    with pytest.raises(SparkvecError, match="--separator ' '"):
        runner.count_words(lines)
    assert runner.read_sequences(lines, separator=" ") == [line.split() for line in lines]


@pytest.mark.parametrize(
    "lines",
    [
        ["Well, yes, I do.", "No, sir, never!", "Oh, well, fine."],
        ["well, i think so", "no, not at all", "yes, we are here", "oh, that is good", "so, what is it"],
        ["the|DET dog|NOUN barks|VERB", "a|DET cat|NOUN sleeps|VERB"],
        [f"the town had {index},000 people and 1,200 houses in the census of that year" for index in range(9)],
    ],
)
def test_prose_with_separators_is_not_rejected(runner, write_file, lines):
    for corpus in (write_file("a.txt", "\n".join(lines)), {"text": lines}):
        assert runner.read_sequences(corpus) == [line.split() for line in lines]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_separator_keeps_items_whole_across_splits_and_chunks(runner, write_file, monkeypatch, newline):
    monkeypatch.setattr(files, "PARTITION_BYTES", 97)
    monkeypatch.setattr(text_reader, "CHUNK_LENGTH", 7)
    monkeypatch.setattr(counting_tasks, "TEXT_BATCH_BYTES", 7)
    file = write_file("a.txt", "".join(" ,".join(basket).upper() + "," + 2 * newline for basket in BASKETS))
    assert runner.read_sequences(file, separator=",", lowercase=True) == BASKETS
    assert runner.rows == {"read": 40, "skipped": {"empty": 40}}


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t"), ("a.txt", ";"), ("a.csv", "::")])
def test_separator_reads_ragged_file_without_header(runner, write_file, name, separator):
    rows = [["soda"], [f'"nuts{separator} salted"', " whole milk ", ""], [], ["tea", "soda", "jam"]]
    file = write_file(name, "\n".join(map(separator.join, rows)))
    sequences = runner.read_sequences(file, header=False, separator=separator)
    assert sequences == [["soda"], [f"nuts{separator} salted", "whole milk"], ["tea", "soda", "jam"]]
    assert runner.rows == {"read": 3, "skipped": {"empty": 1}}


def test_ragged_file_may_start_with_delimiter_line_and_comment(runner, write_file):
    file = write_file("a.csv", "sep=,\n# exported today\na,b\nc,d,e\n")
    assert runner.read_sequences(file, header=False, separator=",") == [["a", "b"], ["c", "d", "e"]]
    assert runner.rows == {"read": 2, "skipped": {"title": 1}}


def test_quoted_items_in_text_file_are_rejected(runner, write_file):
    with pytest.raises(SparkvecError, match=r"quoted items\. Set --no-header"):
        runner.count_words(write_file("a.txt", 'soda,"nuts, salted"'), separator=",")


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("a,b\nc,d,e\n", {}, "--no-header, and --separator"),
        ('a,b\nc,"d\n', {"separator": ","}, "line 2.*Close the quoted field"),
        ("1,a|b\n2,c|d|e\n3,f\n", {"separator": "|"}, "Set --column"),
        ("1,a|b\n", {"separator": "|", "column": 2, "group_by": 1}, "Omit --separator"),
    ],
)
def test_ambiguous_headerless_file_is_rejected(runner, write_file, content, settings, message):
    with pytest.raises(SparkvecError, match=message):
        runner.count_words(write_file("a.csv", content), header=False, **settings)


@pytest.mark.parametrize(
    "content",
    [
        "# sent_id = 1\n1\tboats\tboat\tNOUN\tNN\t_\t2\tnsubj\t_\t_\n2\tsail\tsail\tVERB\tVB\t_\t0\troot\t_\t_\n\n",
        "-DOCSTART- -X- -X- O\n\nboats NNS B-NP O\nsail VBP B-VP O\n\n",
    ],
)
def test_conll_annotations_are_rejected_with_working_command(runner, write_file, tmp_path, content):
    with pytest.raises(SparkvecError, match="CoNLL") as error:
        runner.count_words(write_file("FILE", content * 2))
    subprocess.run(str(error.value).split("`")[1], shell=True, check=True, cwd=tmp_path)
    assert runner.read_sequences(tmp_path / "sentences.txt") == [["boats", "sail"]] * 2

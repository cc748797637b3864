import pytest

from sparkvec import SparkvecError
from sparkvec.evaluation import read_questions


def read_rows(path):
    questions = read_questions(path)
    sections = [questions.sections[index] for index in questions.section_indices]
    return [
        (section, *map(questions.words.__getitem__, item))
        for section, item in zip(sections, questions.items, strict=True)
    ]


@pytest.mark.parametrize(
    ("text", "sections"),
    [
        (": one\na b c d\n: two\ne f g\xa0ő h\n", ["one", "two"]),
        ("\ufeff: one\r\n\r\na\tb\tc\td\t\r\n:two\t\t\t\r\n\t\t\t\r\n  e  f g\xa0ő h", ["one", "two"]),
        ("# a comment\na b c d\re f g\xa0ő h\r", ["questions", "questions"]),
        ("a b\tc d\ne f\tg\xa0ő h\n", ["questions", "questions"]),
        ('word1,word2,word3,word4\n": one",,,\na,b,c,d\n: two,,,\ne,f,g\xa0ő,h', ["one", "two"]),
        (",type,word1,word2,word3,target\n0,one,a,b,c,d\n1,two,e , f,g\xa0ő,h\n", ["one", "two"]),
        ("Questions\nAnswer;Word 3;Word 2;Word 1\nd;c;b;a\nh;g\xa0ő;f;e\n", ["questions", "questions"]),
        ("1\ta\tb\tc\td\n2\te\tf\tg\xa0ő\th\n", ["questions", "questions"]),
        ("a b c JJ_JJR d\ne f g\xa0ő NN_NNS h\n", ["JJ_JJR", "NN_NNS"]),
    ],
)
def test_read_questions_gives_same_rows_for_each_layout(tmp_path, text, sections):
    (tmp_path / "questions").write_bytes(text.encode())
    assert read_rows(tmp_path / "questions") == [(sections[0], *"abcd"), (sections[1], "e", "f", "g\xa0ő", "h")]


@pytest.mark.parametrize("name", ["", "word_relationship.questions", "word_relationship.answers"])
def test_read_questions_joins_msr_files(tmp_path, name):
    (tmp_path / "word_relationship.questions").write_text("tall taller cold\ncat cats dog\n")
    (tmp_path / "word_relationship.answers").write_text("JJ_JJR colder\nNN_NNS dogs\n")
    (tmp_path / "notes.txt").write_text("This is not a file of questions.")
    expected = [("JJ_JJR", "tall", "taller", "cold", "colder"), ("NN_NNS", "cat", "cats", "dog", "dogs")]
    assert read_rows(tmp_path / name) == expected
    (tmp_path / "word_relationship.answers").write_text("JJ_JJR colder\n")
    with pytest.raises(SparkvecError, match=r"2 lines, but word_relationship\.answers has 1"):
        read_questions(tmp_path / name)


def test_read_questions_crosses_pairs_of_each_bats_file(tmp_path):
    for name, text in {
        "1_Inflectional/I01 [noun - plural].txt": "cat\tcats\ndog dogs\n",
        "3_Encyclopedic/E06 [animal - young].txt": "cat\tkitten\ndog\tpuppy/pup/\ncow\tcalf\nhorse\tfoal\n",
        "3_Encyclopedic/.DS_Store": "\0",
        "metadata.json": "{}",
        "README.txt": "About these files",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    rows = read_rows(tmp_path)
    assert rows[:3] == [
        ("I01 [noun - plural]", "cat", "cats", "dog", "dogs"),
        ("I01 [noun - plural]", "dog", "dogs", "cat", "cats"),
        ("E06 [animal - young]", "cat", "kitten", "dog", "puppy/pup/"),
    ]
    assert len(rows) == 2 + 12
    assert read_questions(tmp_path).alternatives["puppy/pup/"][1:] == ["puppy", "pup"]
    assert len(read_rows(tmp_path / "3_Encyclopedic/E06 [animal - young].txt")) == 12


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a b c d\n\na b c\n", "line 3: .* has 3"),
        (b"a b c d\ncaf\xe9 b c d\n", "line 2, is not UTF-8"),
        (b": empty\n", "holds no questions"),
        (b"a\tb\nc\td\te\nf\tg\n", "line 2: expected a pair"),
        (b"word1,word2,word3,target\na,b,,d\n", "line 2"),
        pytest.param(b"a b\n" * 1001, "1,001 word pairs", id="too-many-pairs"),
    ],
)
def test_read_questions_rejects_invalid_file(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(SparkvecError, match=message):
        read_questions(tmp_path / "file")

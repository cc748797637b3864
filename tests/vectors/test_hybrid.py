import numpy as np
import pytest

from sparkvec import SparkvecError, Vectors, combine, load
from sparkvec.vectors.hybrid import concatenate
from sparkvec.vectors.subwords import SubwordTable

LOWER = Vectors(["the", "china", "paris", "only"], [[2, 0], [0, 3], [3, 4], [1, 1]], counts=[9, 7, 5, 1])
CASED = Vectors(["China", "Paris", "china", "the", "else"], [[5], [6], [-7], [8], [9]])


def test_concatenate_keeps_case_variants():
    hybrid = concatenate([LOWER, CASED], "none")
    assert hybrid.words == ["the", "China", "china", "paris"]
    assert hybrid.matrix.tolist() == [[2, 0, 8], [0, 3, 5], [0, 3, -7], [3, 4, 6]]
    assert hybrid.counts.tolist() == [9, 7, 7, 5]
    assert concatenate([CASED, LOWER], "none")[["China", "china"]].tolist() == [[5, 0, 3], [-7, 0, 3]]


def test_concatenate_unit_scale_averages_cosines():
    mean = (LOWER.similarity("china", "paris") + CASED.similarity("china", "Paris")) / 2
    assert concatenate([LOWER, CASED]).similarity("china", "paris") == pytest.approx(mean)


def test_concatenate_keeps_tokenizer_settings_only_if_equal():
    first, second = (Vectors(["a"], [[1]], settings={"lowercase": True, "dim": dim}) for dim in (1, 2))
    assert concatenate([first, second]).settings["lowercase"]
    assert "lowercase" not in concatenate([first, Vectors(["a"], [[1]])]).settings


def test_concatenate_uses_only_vocabulary_of_subword_model(caplog):
    table = SubwordTable(np.arange(5, dtype=np.int32), np.ones((5, 2), np.float32), 3, 6, 5)
    hybrid = concatenate([CASED, Vectors(LOWER.words, LOWER.matrix, settings={"subwords": True}, subwords=table)])
    assert (hybrid.words, hybrid.subwords) == (concatenate([CASED, LOWER]).words, None)
    assert "no subword table" in caplog.text


def test_combine_replaces_run_only_with_overwrite(tmp_path):
    hybrid = combine([CASED, LOWER], tmp_path)
    with pytest.raises(SparkvecError, match="--overwrite"):
        combine([CASED, LOWER], tmp_path, scale="none")
    assert (load(tmp_path).words, load(tmp_path).counts) == (hybrid.words, None)
    np.testing.assert_array_equal(load(tmp_path).matrix, hybrid.matrix)
    assert combine([tmp_path, LOWER], tmp_path, overwrite=True).dim == load(tmp_path).dim == 5


@pytest.mark.parametrize("models", [[LOWER], [LOWER, Vectors(["x"], [[1]])]])
def test_combine_rejects_models_without_common_words(tmp_path, models):
    with pytest.raises(SparkvecError):
        combine(models, tmp_path / "out")
    assert not (tmp_path / "out").exists()

import pytest
from click.testing import CliRunner

import sparkvec
from sparkvec.cli import commands
from sparkvec.config import Settings
from sparkvec.config.foreign_names import read_foreign_names
from sparkvec.ml import GloVe, Word2Vec


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vector_size": 8, "workers": 2}, "vector_size is from gensim; use dim; workers is from gensim; use threads"),
        ({"sentences": [["a"]]}, "sentences is from gensim; use corpus"),
        ({"sg": 0}, "use model .sg=1 is 'skipgram'"),
        ({"maxIter": 1}, "maxIter is from MLlib; use epochs"),
        ({"min_alpha": 0.1}, "min_alpha is from gensim, and has no equivalent .the learning rate"),
    ],
)
def test_train_names_equivalent_setting(options, message):
    with pytest.raises(sparkvec.SparkvecError, match=message):
        sparkvec.train(**options)


def test_settings_file_names_equivalent_setting(tmp_path):
    (tmp_path / "a.toml").write_text("ns-exponent = 0.5\n")
    with pytest.raises(sparkvec.SparkvecError, match="ns_exponent is from gensim; use noise_exponent"):
        sparkvec.train(config=tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train a.txt --vector-size=8", "--vector-size is from gensim; use --dim."),
        ("train a.txt --dim 8 --min_n 2", "--min_n is from gensim; use --min-ngram"),
        ("train -input a.txt -dim 8", "-input is from fastText; use CORPUS.\n-dim needs two dashes: --dim."),
        ("train a.txt -hs 1", "-hs is from gensim and word2vec; use --loss"),
        ("vocab a.txt --lr 0.1", "--lr is from fastText, and has no equivalent here."),
        ("train a.txt --windw 3", "--window"),
        ("neighbors v.txt --size 3", "No such option"),
    ],
)
def test_command_names_equivalent_flag(arguments, message):
    result = CliRunner().invoke(commands, arguments)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("estimator_class", "name", "message"),
    [
        (Word2Vec, "vector_size", "from gensim; use vectorSize"),
        (Word2Vec, "ns_exponent", "use noiseExponent"),
        (Word2Vec, "sentences", "use inputCol"),
        (Word2Vec, "epochs", "no param 'epochs'; use maxIter"),
        (GloVe, "neg", "has no equivalent here"),
    ],
)
def test_estimator_names_equivalent_param(estimator_class, name, message):
    with pytest.raises(TypeError, match=message):
        estimator_class(**{name: 1})


def test_foreign_names_map_to_parameters_of_train():
    parameter_names = {*Settings.model_fields, *sparkvec.train.__signature__.parameters}
    assert parameter_names.isdisjoint(read_foreign_names())
    assert {name.setting for name in read_foreign_names().values()} - parameter_names == {None}

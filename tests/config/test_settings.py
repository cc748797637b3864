from pathlib import Path

import pytest

from sparkvec.config import read_toml
from sparkvec.errors import SparkvecError
from sparkvec.models.registry import resolve_settings
from sparkvec.pipeline.request import Request

TOML = 'corpus = ["szöveg.txt"]\nmin_count = 2\n'


@pytest.mark.parametrize(
    ("values", "message"),
    [
        *[({name: 0}, f"{name} = 0") for name in ("epochs", "window", "dim", "negative", "rate", "replicas")],
        ({"rate": float("nan")}, "finite"),
        ({"epochs": True}, "should be a number"),
        ({"windw": 5}, "windw is not a setting .did you mean window"),
        ({"encoding": "klingon"}, "not a known text encoding"),
        ({"freeze": True}, "freeze needs init"),
        ({"model": "glove", "loss": "softmax"}, "not to glove"),
        ({"group_by": "user"}, "order_by"),
    ],
)
def test_resolve_settings_names_invalid_value(values, message):
    with pytest.raises(SparkvecError, match=message):
        resolve_settings(values)


def test_resolve_settings_applies_model_defaults():
    settings_by_model = [resolve_settings({"model": model}) for model in ("skipgram", "cbow", "glove")]
    assert [(settings.window, settings.epoch_count) for settings in settings_by_model] == [(5, 5), (5, 5), (10, 15)]


def test_request_reads_windows_toml_and_prefers_options(tmp_path):
    file = tmp_path / "a.toml"
    file.write_bytes(TOML.replace("\n", "\r\n").replace("min_", "min-").encode("utf-8-sig"))
    assert read_toml(file) == {"corpus": ["szöveg.txt"], "min_count": 2}
    assert Request.from_options(config=file, corpus=None, min_count=3) == Request(
        ["szöveg.txt"], None, {"min_count": 3}
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [(TOML.encode("utf-16"), "UTF-8"), (TOML.encode("cp1250"), "UTF-8"), (rb'out = "C:\Users"', "backslash")],
)
def test_read_toml_rejects_unreadable_file(tmp_path, content, message):
    (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(SparkvecError, match=message):
        read_toml(tmp_path / "a.toml")


@pytest.mark.parametrize("model", ["skipgram", "cbow", "glove"])
def test_example_configs_are_valid(model):
    assert (
        Request.from_options(config=Path(__file__).parents[2] / "conf" / f"{model}.toml").explicit_settings["model"]
        == model
    )

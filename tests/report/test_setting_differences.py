from sparkvec import Vectors
from sparkvec.models.registry import resolve_settings
from sparkvec.report.setting_differences import list_setting_differences


def create_model(settings):
    return Vectors(["a"], [[1.0]], settings=settings)


def create_run(**values):
    return create_model(resolve_settings(values).model_dump())


def test_list_setting_differences_omits_equal_and_unused_settings():
    models = {
        "first": create_run(negative=3, rate=0.1, epochs=15),
        "second": create_run(negative=4, rate=0.1, epochs=15),
        "glove": create_run(model="glove", x_max=10),
        "hybrid": create_model({"model": "hybrid", "parts": ["first", "glove"]}),
        "file": create_model({}),
    }
    assert list_setting_differences(models) == {
        "model": ["skipgram", "skipgram", "glove", "hybrid", None],
        "window": ["5", "5", "10", None, None],
        "negative": ["3", "4", None, None, None],
        "x_max": [None, None, "10", None, None],
        "parts": [None, None, None, "first, glove", None],
    }
    assert list_setting_differences({"first": models["first"], "same": models["first"]}) == {}


def test_list_setting_differences_gives_older_run_its_implied_values():
    old_run = create_run()
    del old_run.settings["center"], old_run.settings["subwords"]
    assert list_setting_differences({"old": old_run, "new": create_run()}) == {"center": ["false", "true"]}

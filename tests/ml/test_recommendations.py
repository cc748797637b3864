import numpy as np
import pytest
from pyspark.sql import functions

from sparkvec import SparkvecError, Vectors
from sparkvec.ml import Word2Vec, Word2VecModel
from tests.corpus.phrases.test_joining import generate_sentences


def fit_event_model(spark):
    """Each user views consecutive items of a cycle of 40."""
    user, time = functions.col("id") % 500, (functions.col("id") / 500).cast("long")
    events = spark.range(3000).select(user.alias("user"), time.alias("time"), ((user + time) % 40).alias("item"))
    estimator = Word2Vec(inputCol="item", groupBy="user", orderBy="time", outputCol="vector", vectorSize=32)
    return estimator.fit(events), events


def test_recommend_matches_driver_after_save_and_load(parametrized_spark, tmp_path):
    model, events = fit_event_model(parametrized_spark)
    model.save(str(tmp_path / "model"))
    loaded_model, histories = Word2VecModel.load(str(tmp_path / "model")), [[3, 4, 999, 5], [], None, [38]]
    dataset = parametrized_spark.createDataFrame([(history,) for history in histories], "history array<int>")
    rows = loaded_model.recommend(dataset, 3, historyCol="history").collect()
    for history, row in zip(histories, rows, strict=True):
        items, scores = zip(*model.vectors.recommend(history or [], 3), strict=True)
        assert [entry.score for entry in row.recommendations] == pytest.approx(scores, abs=1e-4)
        assert not history or tuple(entry.item for entry in row.recommendations) == items
    assert rows[0].recommendations[0].item == 6
    row = loaded_model.transform(events).first()
    np.testing.assert_array_equal(row.vector.toArray(), model.vectors[row.item])


def test_recommend_applies_options(spark):
    model = fit_event_model(spark)[0]
    dataset = spark.createDataFrame([([3, 4, 5],)], "item array<long>")
    row = model.recommend(dataset, candidates=[4, 6, 999], excludeSeen=False, outputCol="next").first()
    assert {entry.item for entry in row.next} == {4, 6}
    assert model.recommend(dataset, 1, approximate=True).first().recommendations[0].item == 6
    with pytest.raises(SparkvecError, match="takes arrays of integers"):
        model.recommend(spark.createDataFrame([(["a"],)], "item array<string>"))


def test_transform_joins_phrases_after_save_and_load(spark, tmp_path):
    sentences = spark.createDataFrame([(sentence,) for sentence in generate_sentences()], "text string")
    model = Word2Vec(inputCol="text", outputCol="vector", vectorSize=32, maxIter=1, phrases=2).fit(sentences)
    model.save(str(tmp_path / "model"))
    dataset = spark.createDataFrame([("",), ("New York Times w1",)], "text string")
    empty_row, row = Word2VecModel.load(str(tmp_path / "model")).transform(dataset).collect()
    np.testing.assert_allclose(row.vector, model.vectors[["New_York_Times", "w1"]].mean(axis=0), atol=1e-6)
    assert not empty_row.vector.toArray().any()


def test_recommend_splits_text_at_separator_of_model(spark):
    vectors = Vectors(["green tea", "mug", "saw"], [[1, 0], [1, 0.1], [0, 1]], settings={"separator": "|"})
    histories = spark.createDataFrame([(" green tea | saw",)], "items string")
    [row] = Word2VecModel(vectors).recommend(histories, historyCol="items").collect()
    assert [entry.item for entry in row.recommendations] == ["mug"]

import gc
import inspect
import subprocess
import sys
import tempfile

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml import Pipeline, PipelineModel, feature
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder

import sparkvec
from sparkvec import synthetic_corpus
from sparkvec.errors import SparkvecError
from sparkvec.ml import GloVe, GloVeModel, Word2Vec, Word2VecModel
from sparkvec.search.lazy_matrix import LazyMatrix
from sparkvec.vectors.io import run_files
from sparkvec.vectors.subwords import SubwordTable

PREDICTION_SCRIPT = """
import sys
from pyspark.ml import PipelineModel
from sparkvec.backends.spark.session import create_session
with create_session("local[1]") as spark:
    rows = spark.createDataFrame([("fox_young young1 young2",), ("fox_old old1",)], ["text"])
    print(*(row.prediction for row in PipelineModel.load(sys.argv[1]).transform(rows).collect()))
"""


def create_labeled_rows(spark):
    rows = synthetic_corpus.generate_sentences(4000)
    labels = [float(sum("young" in word for word in row) > 1) for row in rows]
    return spark.createDataFrame(pa.table({"text": [" ".join(row) for row in rows], "label": labels}))


def create_pipeline():
    return Pipeline(
        stages=[
            feature.Tokenizer(inputCol="text", outputCol="words"),
            Word2Vec(vectorSize=32, minCount=0, seed=-3, inputCol="words", outputCol="features"),
            LogisticRegression(maxIter=20),
        ]
    )


def test_pipeline_fits_saves_and_loads(parametrized_spark, tmp_path, request):
    rows = create_labeled_rows(parametrized_spark)
    work_directory, model_path = tmp_path / "work", str(tmp_path / "model")
    parametrized_spark.conf.set("spark.sparkvec.workDir", str(work_directory))
    try:
        model = create_pipeline().fit(rows)
        model.write().overwrite().save(model_path)
        model.stages[1].write().overwrite().save(str(tmp_path / "stage"))
        assert len(list(work_directory.iterdir())) == 1  # the staged model; `fit` deleted its run directory
    finally:
        parametrized_spark.conf.unset("spark.sparkvec.workDir")
    work_directory.rename(tmp_path / "moved")
    assert MulticlassClassificationEvaluator().evaluate(PipelineModel.load(model_path).transform(rows)) > 0.95
    if request.node.callspec.params["parametrized_spark"] == "local":
        assert subprocess.check_output([sys.executable, "-c", PREDICTION_SCRIPT, model_path], text=True).split() == [
            "1.0",
            "0.0",
        ]


@pytest.mark.parametrize("parametrized_spark", ["local", "connect"], indirect=True)
def test_cross_validator_selects_larger_dimension(parametrized_spark):
    estimator = create_pipeline()
    grid = ParamGridBuilder().addGrid(estimator.getStages()[1].vectorSize, np.array([1, 32])).build()
    evaluator = MulticlassClassificationEvaluator()
    validator = CrossValidator(
        estimator=estimator, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2, parallelism=2
    )
    assert validator.fit(create_labeled_rows(parametrized_spark)).bestModel.stages[1].getVectorSize() == 32


def create_model(keys=("a", "b", "c"), **settings):
    matrix = np.array([[1, 0], [3, 1], [0, 2]], np.float32)
    return Word2VecModel(sparkvec.Vectors(pa.array(keys), matrix, None, settings)).setParams(
        inputCol="x", outputCol="y"
    )


def transform_rows(spark, model, rows):
    return [row.y.toArray().tolist() for row in model.transform(spark.createDataFrame(pa.table({"x": rows}))).collect()]


def test_transform_averages_known_words(spark):
    rows = [["a", "b", "unknown", None], ["unknown"], [], None, ["c"]]
    assert transform_rows(spark, create_model(), rows) == [[2, 0.5], [0, 0], [0, 0], [0, 0], [0, 2]]
    assert transform_rows(spark, create_model(tokenizer="words", lowercase=True), ["A, b!", None]) == [[2, 0.5], [0, 0]]
    assert transform_rows(spark, create_model([2**62, 5, 6]), [[2**62, 5, 7]]) == [[2, 0.5]]
    with pytest.raises(SparkvecError, match="takes text"):
        transform_rows(spark, create_model(), [[1]])


def test_transform_output_works_with_vector_assembler(spark, tmp_path):
    rows = spark.createDataFrame(pa.table({"x": [["a", "b"]]}))
    transformed_rows = create_model().setOutputCol("z").transform(create_model().transform(rows))
    assembler = feature.VectorAssembler(inputCols=["y", "z"], outputCol="both")
    assembler.transform(transformed_rows).write.parquet(str(tmp_path / "rows"))
    row = spark.read.parquet(str(tmp_path / "rows")).first()
    assert row.y == row.z == Vectors.dense(2, 0.5) and row.both == Vectors.dense(2, 0.5, 2, 0.5)


def test_model_queries_match_mllib_api(spark):
    model = create_model()
    assert model.getVectors().collect()[1].asDict() == {"word": "b", "vector": Vectors.dense(3, 1)}
    assert model.findSynonymsArray("a", 1) == [("b", pytest.approx(3 / 10**0.5))]
    assert [row.word for row in model.findSynonyms(Vectors.dense(1, 0), 2).collect()] == ["a", "b"]


def test_glove_saves_and_loads_bigint_keys(spark, tmp_path):
    rows = spark.createDataFrame(pa.table({"items": [[2**62, 1, 2]] * 9}))
    GloVe(inputCol="items").setVectorSize(32).save(str(tmp_path / "estimator"))
    estimator = GloVe.load(str(tmp_path / "estimator"))
    assert (estimator.getVectorSize(), estimator.getWindowSize()) == (32, 10)
    estimator.fit(rows).save(str(tmp_path / "model"))
    assert [row.word for row in GloVeModel.load(str(tmp_path / "model")).getVectors().collect()] == [1, 2, 2**62]


def test_fit_warns_about_ignored_mllib_params(spark):
    rows = spark.createDataFrame(pa.table({"x": [["a", "b"]] * 9}))
    with pytest.warns(UserWarning, match="ignores (numPartitions|maxSentenceLength)") as caught_warnings:
        Word2Vec(inputCol="x", vectorSize=32, numPartitions=4, maxSentenceLength=9).fit(rows)
    assert sum("ignores" in str(warning.message) for warning in caught_warnings) == 2


def test_load_reads_mllib_model(spark, tmp_path):
    rows = spark.createDataFrame(pa.table({"x": [["a", "b"]] * 9}))
    mllib_model = feature.Word2Vec(inputCol="x", outputCol="y", vectorSize=4).fit(rows)
    mllib_model.save(str(tmp_path / "model"))
    model = Word2VecModel.load(str(tmp_path / "model"))
    assert model.transform(rows).first().y.toArray() == pytest.approx(mllib_model.transform(rows).first().y.toArray())


def test_transform_and_save_carry_subwords(spark, tmp_path):
    matrix = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
    subwords = SubwordTable(np.arange(0, 100, 2, dtype=np.int32), matrix, 4, 6, 100)
    vectors = sparkvec.Vectors(["a"], [[1, 0]], subwords=subwords)
    Word2VecModel(vectors).setParams(inputCol="x", outputCol="y").save(str(tmp_path / "model"))
    model = Word2VecModel.load(str(tmp_path / "model"))
    unseen_vector = subwords.compute_vectors(pa.array(["kočkami"]))[0]
    assert unseen_vector.any()
    actual = transform_rows(spark, model, [["kočkami"], ["a", "kočkami"], ["a", "z"]])  # `<z>` has no 4-gram
    np.testing.assert_allclose(actual, [unseen_vector, np.add(unseen_vector, [1, 0]) / 2, [1, 0]], rtol=1e-6)


def test_save_redacts_credentials(spark, tmp_path):
    Word2Vec(init="s3://key:secret@bucket/run").save(str(tmp_path / "estimator"))
    assert Word2Vec.load(str(tmp_path / "estimator")).getInit() == "s3://bucket/run"


def test_model_reports_effective_settings():
    model = create_model(epochs=7, sample=0.01)
    assert (model.getVectorSize(), model.getMaxIter(), model.getSample()) == (2, 7, 0.01)


def test_set_params_restores_default_for_none():
    estimator = Word2Vec(vectorSize=8, sample=0.5).setParams(vectorSize=None, sample=None)
    assert (estimator.getVectorSize(), estimator.getSample(), estimator.isSet("sample")) == (100, None, False)


@pytest.mark.parametrize("estimator_class", [Word2Vec, GloVe])
def test_estimator_documents_every_param(estimator_class):
    names = {param.name for param in estimator_class().params}
    assert set(inspect.signature(estimator_class).parameters) == names
    assert all(f"\n    {name}: " in estimator_class.__doc__ for name in names)
    assert names.isdisjoint({"header", "holdout", "inputFormat", "column", "keepOutput"})


def test_fit_keeps_run_of_large_model_until_model_is_collected(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(run_files, "MAX_RESIDENT_VALUES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    documents = spark.createDataFrame(pa.table({"text": ["a b", "c d"] * 50}))
    model = Word2Vec(vectorSize=4, maxIter=1, inputCol="text", outputCol="features").fit(documents)
    [manifest] = tmp_path.glob("*/manifest.json")
    transformed, expected = model.transform(documents), model.vectors.embed_texts("a b")
    assert isinstance(model.vectors.row_source, LazyMatrix)
    del model
    gc.collect()
    assert not manifest.exists()
    assert transformed.first().features.toArray().tolist() == expected.tolist()

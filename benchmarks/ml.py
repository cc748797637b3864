"""sparkvec.ml.Word2Vec beside MLlib's, in one Spark: fit, transform, and a pipeline that classifies.

    python benchmarks/ml.py CORPUS --analogies questions-words.txt

The task is made from the corpus by rule: a line that holds just one of some keywords is labelled with it, and
the keyword is removed. `transform` is timed on a million cached rows, each a line's first 20 words.
"""

import time

import click
from fit import create_user_session
from pyspark.ml import feature
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.sql import functions
from train import sort_by_frequency

import sparkvec.ml
from sparkvec.evaluation import analogy_accuracy

KEYWORDS = ["album", "army", "church", "software", "species", "election", "film", "river", "theorem", "season"]


def time_call(action, *arguments):
    start_time = time.perf_counter()
    return action(*arguments), time.perf_counter() - start_time


def run_transform(model, rows):
    model.transform(rows).write.format("noop").mode("overwrite").save()


@click.command(help=__doc__)
@click.argument("corpus")
@click.option("--analogies", required=True)
@click.option("--epochs", default=1, show_default=True, help="MLlib's default.")
def main(corpus, analogies, epochs):
    spark = create_user_session()
    lines = feature.Tokenizer(inputCol="value", outputCol="words").transform(spark.read.text(corpus)).drop("value")
    keywords = functions.lit(KEYWORDS)
    matched_keywords = functions.array_intersect("words", keywords)
    task = lines.where(functions.size(matched_keywords) == 1).select(
        functions.filter("words", lambda word: ~word.isin(KEYWORDS)).alias("words"),
        (functions.array_position(keywords, matched_keywords[0]) - 1.0).alias("label"),
    )
    train, test = task.cache().randomSplit([0.8, 0.2], seed=1)
    copies = functions.explode(functions.sequence(functions.lit(0), functions.lit(10**6 // lines.cache().count())))
    transform_rows = lines.select(functions.slice("words", 1, 20).alias("words"), copies).select("words").limit(10**6)
    transform_rows = transform_rows.repartition(spark.sparkContext.defaultParallelism).cache()
    print(f"Rows: {transform_rows.count():,} to transform, {train.count():,} to train, {test.count():,} to test")

    for name, estimator in (("sparkvec", sparkvec.ml.Word2Vec), ("MLlib", feature.Word2Vec)):
        model, fit_seconds = time_call(
            estimator(inputCol="words", outputCol="features", maxIter=epochs, seed=1).fit, lines
        )
        transform_seconds = sorted(time_call(run_transform, model, transform_rows)[1] for _ in range(3))[1]
        classifier = LogisticRegression(maxIter=30).fit(model.transform(train))
        classification_accuracy = MulticlassClassificationEvaluator(metricName="accuracy").evaluate(
            classifier.transform(model.transform(test))
        )
        rows = model.getVectors().collect()
        vectors = sparkvec.Vectors([row.word for row in rows], [row.vector.toArray() for row in rows])
        accuracy = analogy_accuracy(sort_by_frequency(vectors, corpus), analogies)
        scores = f"analogies {accuracy:.1%}, classification {classification_accuracy:.1%}"
        print(f"{name}: fit {fit_seconds:.1f} s, transform {transform_seconds:.1f} s, {scores}", flush=True)


if __name__ == "__main__":
    main()

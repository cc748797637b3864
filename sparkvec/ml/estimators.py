"""Estimators over the pipeline that the command line runs."""

import warnings
from typing import Any, ClassVar, override

from pyspark.ml import Estimator
from pyspark.ml.util import DefaultParamsReadable, MLWritable
from pyspark.sql import DataFrame

from sparkvec.backends.selection import BackendSelector
from sparkvec.ml.models import GloVeModel, VectorsModel, Word2VecModel
from sparkvec.ml.params import IGNORED_PARAM_REASONS, VectorParams, document_params
from sparkvec.ml.persistence import ParamsWriter
from sparkvec.ml.staging import allocate_work_directory
from sparkvec.pipeline.commands import run_training
from sparkvec.pipeline.request import Request
from sparkvec.vectors.io.run_files import load_trained_run


class _VectorsEstimator(Estimator[VectorsModel], VectorParams, DefaultParamsReadable[Any], MLWritable):
    _model_class: ClassVar[type[VectorsModel]]

    def __init__(
        self,
        *,
        inputCol: str | None = None,
        outputCol: str | None = None,
        vectorSize: int | None = None,
        windowSize: int | None = None,
        minCount: int | None = None,
        maxIter: int | None = None,
        stepSize: float | None = None,
        seed: int | None = None,
        **params: Any,
    ) -> None:
        super().__init__()
        self.setParams(inputCol=inputCol, outputCol=outputCol, vectorSize=vectorSize, windowSize=windowSize)
        self.setParams(minCount=minCount, maxIter=maxIter, stepSize=stepSize, seed=seed, **params)

    @override
    def write(self) -> ParamsWriter:
        return ParamsWriter(self)

    @override
    def _fit(self, dataset: DataFrame) -> VectorsModel:
        for name in filter(self.isSet, IGNORED_PARAM_REASONS):
            warnings.warn(f"sparkvec ignores {name}: {IGNORED_PARAM_REASONS[name]}.", stacklevel=3)
        settings = self._get_explicit_settings()
        directory = allocate_work_directory(dataset.sparkSession)
        try:
            with BackendSelector(dataset.sparkSession) as backends:
                request = Request.from_options(corpus=dataset, out=directory, column=self.getInputCol(), **settings)
                run_training(request, backends)
            vectors = load_trained_run(directory, is_temporary=True)
        except BaseException:
            directory.delete()
            raise
        return self._copyValues(self._model_class(vectors)._resetUid(self.uid)).setParams()


@document_params
class Word2Vec(_VectorsEstimator, default_model="skipgram"):
    """Train Skip-gram vectors, or CBOW with `model="cbow"`. It replaces `pyspark.ml.feature.Word2Vec`."""

    _model_class = Word2VecModel


@document_params
class GloVe(_VectorsEstimator, default_model="glove"):
    """Train GloVe vectors. The model has the methods of `Word2VecModel`."""

    _model_class = GloVeModel

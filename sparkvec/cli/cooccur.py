"""`sparkvec cooccur`"""

from typing import Any

from sparkvec.cli._settings import create_corpus_command
from sparkvec.config import CorpusSettings
lazy from sparkvec.pipeline.api import cooccur


@create_corpus_command([*CorpusSettings.model_fields, "window", "max_memory"])
def command(**options: Any) -> None:
    """Count the co-occurrence matrix to Parquet, for GloVe runs to share."""
    cooccur(**options)

"""`sparkvec vocab`"""

from typing import Any

from sparkvec.cli._settings import create_corpus_command
from sparkvec.config import CorpusSettings
lazy from sparkvec.pipeline.api import vocab


@create_corpus_command([*CorpusSettings.model_fields, "max_memory"])
def command(**options: Any) -> None:
    """Count a corpus's words to Parquet, and encode it for later runs."""
    vocab(**options)

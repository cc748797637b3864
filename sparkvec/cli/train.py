"""`sparkvec train`"""

from typing import Any

import click

from sparkvec.cli._settings import create_corpus_command, create_repeated_file_option
from sparkvec.config import Settings
lazy from sparkvec.backends.selection import BackendSelector
lazy from sparkvec.pipeline.commands import run_planning, run_training
lazy from sparkvec.pipeline.request import Request


@create_corpus_command(Settings.model_fields)
@create_repeated_file_option("--analogies", "Analogy questions to score after each epoch.")
@create_repeated_file_option("--pairs", "Rated word pairs to score after each epoch.")
@click.option("--dry-run", is_flag=True, help="Count the words and print the plan, but train nothing.")
def command(dry_run: bool, **options: Any) -> None:
    """Train word vectors on files, directories or globs. The same command resumes an interrupted run."""
    request = Request.from_options(**options)
    with BackendSelector(master=request.master) as backends:
        if dry_run:
            click.echo(run_planning(request, backends))
        else:
            run_training(request, backends)

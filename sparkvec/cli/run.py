"""`sparkvec run`"""

from typing import Any

import click

from sparkvec.cli._printing import print_evaluation
from sparkvec.cli._settings import MASTER_HELP
from sparkvec.config import read_toml
from sparkvec.pipeline.experiment import run_experiment


@click.command()
@click.argument("conf", metavar="CONF.toml")
@click.option("--corpus", multiple=True, metavar="PATH", help="In place of the file's corpus. May be repeated.")
@click.option("--out", metavar="DIR", help="In place of the file's out.")
@click.option("--analogies", multiple=True, metavar="FILE", help="In place of the file's. May be repeated.")
@click.option("--master", metavar="URL", help=MASTER_HELP)
@click.option("--overwrite", is_flag=True, help="Replace earlier results in out.")
def command(conf: str, analogies: tuple[str, ...], **options: Any) -> None:
    """Run what a TOML file describes: one model, or an experiment with several and a report."""
    settings = read_toml(conf) | {name: value for name, value in options.items() if value}
    if analogies:
        settings["evaluate"] = settings.get("evaluate", {}) | {"analogies": list(analogies)}
    result = run_experiment(settings)
    print_evaluation(result.summary, result.report)

"""The `sparkvec` command. Each subcommand is the `command` of the module that has its name."""

import atexit
import gc
import importlib
import logging
import pkgutil
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any, override

import click

from sparkvec.backends.spark.session import start_cluster_mode_session
from sparkvec.errors import SparkvecError
lazy from sparkvec.config.foreign_names import describe_foreign_name
lazy from sparkvec.storage.uris import redact_secrets


def _describe_foreign_flags(command: click.Command, arguments: Sequence[str]) -> str | None:
    """What to use instead of each of `arguments` that is a flag of another word2vec program; None if none is."""
    flags_by_name = {
        parameter.name: parameter.opts[0] if isinstance(parameter, click.Option) else parameter.human_readable_name
        for parameter in command.params
    }
    if "corpus" not in flags_by_name:
        return None
    messages = []
    for flag in (argument.partition("=")[0] for argument in arguments if argument.startswith("-")):
        name = flag.lstrip("-").replace("-", "_")
        if description := describe_foreign_name(name, flags_by_name.get):
            messages.append(f"{flag} {description}.")
        elif flags_by_name.get(name) == f"-{flag}":
            messages.append(f"{flag} needs two dashes: -{flag}.")
    return "\n".join(messages) or None


def _reject_repeated_flags(command: click.Command, context: click.Context, arguments: Sequence[str]) -> None:
    """Click would keep only the last value of an option that takes one."""
    _, _, parameters = command.make_parser(context).parse_args(list(arguments))
    for parameter, count in Counter(parameters).items():
        if count == 1 or not isinstance(parameter, click.Option) or parameter.multiple:
            continue
        if not parameter.is_flag or parameter.secondary_opts:
            flags = "/".join(parameter.opts + parameter.secondary_opts)
            raise click.UsageError(f"{flags} takes one value, but was given {count} times. Pass it once.", context)


class Commands(click.Group):
    """Imports only the requested subcommand, and reports invalid input as one message without a traceback."""

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    @override
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            # With resilient_parsing, other usage errors are left to the command's own parse.
            _reject_repeated_flags(command, click.Context(command, ctx, name, resilient_parsing=True), arguments)
        return name, command, arguments

    @override
    def invoke(self, ctx: click.Context) -> Any:
        arguments = list(ctx.args)
        try:
            start_cluster_mode_session()
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except click.NoSuchOption as error:
            if error.ctx and (message := _describe_foreign_flags(error.ctx.command, arguments)):
                raise click.UsageError(message, error.ctx) from None
            raise
        except (SparkvecError, OSError) as error:
            raise click.ClickException(redact_secrets(str(error))) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sparkvec")
def commands() -> None:
    """Train word and item vectors, in this process or on Spark, and evaluate them."""


def main(arguments: Sequence[str] | None = None) -> None:
    log = logging.getLogger("sparkvec")
    log.setLevel(logging.INFO)
    log.handlers = [logging.StreamHandler(sys.stderr)]
    # The imported libraries are most of the heap, and traversing them takes a tenth of a small run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    commands(arguments, prog_name="sparkvec")

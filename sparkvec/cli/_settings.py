"""The flags of the commands that read a corpus, derived from the settings."""

from collections.abc import Callable, Iterable
from typing import Any

import click

from sparkvec.config import Settings

_PARAMETER_TYPES = frozendict(integer=int, number=float, string=str)
MASTER_HELP = "A Spark master, an sc:// address, or in-process.  [default: in-process; local[*] from 1 GB of input]"


class _PathArgument(str):
    """An `os.PathLike`, so that it is never taken for a sentence. `pathlib.Path` would alter a URI."""

    def __fspath__(self) -> str:
        return str(self)


def _convert_repeated_values(context: click.Context, parameter: click.Parameter, values: Iterable[str]) -> Any:
    return list(values) or None


def _build_option(name: str, schema: dict[str, Any], definitions: dict[str, Any]) -> click.Option:
    type_schema = schema.get("anyOf", [schema])[0]
    type_schema = definitions.get(type_schema.get("$ref", "").rpartition("/")[2], type_schema)
    flag = name.replace("_", "-")
    if type_schema["type"] == "boolean":
        return click.Option([f"--{flag}/--no-{flag}"], default=None, help=schema["description"])
    help_text = schema["description"]
    if schema["default"] is not None:
        help_text += f"  [default: {schema['default']}]"
    if type_schema["type"] == "array":
        return click.Option([f"--{flag}"], multiple=True, callback=_convert_repeated_values, help=help_text)
    value_type = click.Choice(type_schema["enum"]) if "enum" in type_schema else _PARAMETER_TYPES[type_schema["type"]]
    return click.Option([f"--{flag}"], type=value_type, default=None, help=help_text)


def create_repeated_file_option(flag: str, description: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """An option whose value is a list of files, or None if it is omitted."""
    help_text = f"{description} May be repeated."
    return click.option(flag, multiple=True, metavar="FILE", callback=_convert_repeated_values, help=help_text)


def create_corpus_command(names: Iterable[str]) -> Callable[[Callable[..., None]], click.Command]:
    """Create a command with the settings `names` as flags. Its function gets None for each omitted option."""
    schema = Settings.model_json_schema()
    parameters = [
        click.Argument(["corpus"], nargs=-1, type=_PathArgument, callback=_convert_repeated_values),
        click.Option(["--out"], metavar="DIR", help="The run directory: a path, or an s3:// or hdfs:// URI."),
        *(_build_option(name, schema["properties"][name], schema["$defs"]) for name in names),
        click.Option(["--config"], metavar="FILE", help="A TOML file of settings, which flags override."),
        click.Option(["--master"], metavar="URL", help=MASTER_HELP),
        click.Option(["--overwrite"], is_flag=True, default=None, help="Replace an earlier result in --out."),
    ]
    return click.command(params=parameters)

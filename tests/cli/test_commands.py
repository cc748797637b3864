import click
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from sparkvec.cli import commands


@pytest.mark.parametrize("name", commands.list_commands(click.Context(commands)))
def test_repeated_single_valued_flag_is_rejected(name):
    for option in commands.get_command(click.Context(commands), name).params:
        if not isinstance(option, click.Option) or option.multiple or (option.is_flag and not option.secondary_opts):
            continue
        flag = option.opts[0]
        arguments = [flag, *option.secondary_opts] if option.is_flag else [flag, "1", flag, "2"]
        result = CliRunner().invoke(commands, [name, *arguments])
        assert result.exit_code == 2 and flag in result.output and "was given 2 times" in result.output


def test_repeated_order_by_flags_all_apply(tmp_path):
    (tmp_path / "a.csv").write_text("user,day,second,item\nu,2,1,c\nu,1,9,b\nu,1,8,a\n")
    options = "--column item --group-by user --order-by day --order-by second --holdout 1 --overwrite --overwrite"
    result = CliRunner().invoke(commands, ["vocab", f"{tmp_path}/a.csv", "--out", f"{tmp_path}/out", *options.split()])
    assert result.exit_code == 0, result.output
    assert pq.read_table(tmp_path / "out/holdout")["items"].to_pylist() == [["a", "b", "c"]]

"""The manual's examples run as they stand, and its table of settings is the one in the code."""

import re
import shlex
import shutil
from pathlib import Path

import pyarrow as pa
from click.testing import CliRunner

import sparkvec
from sparkvec.cli import commands
from sparkvec.config import Settings

ROOT = Path(__file__).parents[1]


def read_example(page, heading):
    section = (ROOT / "docs" / page).read_text().partition(f"## {heading}\n")[2]
    return re.search(r"```\w+\n(.*?)```", section, re.DOTALL)[1]


def run_recipe(heading):
    for line in read_example("recipes.md", heading).splitlines():
        result = CliRunner().invoke(commands, shlex.split(line)[1:])
        assert result.exit_code == 0, result.output
    return result.stdout


def test_prose_and_warm_start_recipes_run(data, synthetic_dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(data / "wiki-raw.txt.gz", tmp_path)
    shutil.copy(synthetic_dataset.corpus, "new.txt")
    assert len({"february", "march", "april", "june", "july", "october"} & set(run_recipe("Raw prose").split())) >= 3
    run_recipe("New text for an old model")
    old, new = sparkvec.load("runs/prose"), sparkvec.load("runs/newer")
    assert (new["January"] == old["january"]).all() and "fox_young" in new


def test_subword_recipe_answers_phrase_and_unseen_word(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(data / "wiki-raw.txt.gz", tmp_path)
    assert "government" in run_recipe("Subwords and phrases").split()


def test_shared_counts_recipe_runs(synthetic_dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(synthetic_dataset.corpus, "new.txt")
    run_recipe("Count once, train many times")
    assert sparkvec.load("runs/glove-32").words == sparkvec.load("runs/cbow-32").words


def test_item_recipe_finds_neighbors_in_category(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(read_example("recipes.md", "Items for a recommender"), names := {"spark": spark})
    for name in ("similar_items", "next_items"):
        assert {item // 1000 for item, _ in names[name]} == {10**9 + 3}
    assert dict(spark.read.parquet(str(tmp_path / "runs/shop/vectors")).dtypes)["word"] == "bigint"


def test_mllib_example_runs(spark, tmp_path):
    documents = spark.createDataFrame(pa.table({"text": ["a b", "c d"] * 50, "label": [0.0, 1.0] * 50}))
    exec(read_example("migrating.md", "From MLlib"), names := {"documents": documents, "path": str(tmp_path / "model")})
    assert names["model"].transform(documents).where("label != prediction").isEmpty()


def test_settings_page_lists_every_setting():
    page = (ROOT / "docs/settings.md").read_text()
    for name, field in Settings.model_fields.items():
        default = "" if field.default is None else f"`{str(field.default).lower()}`"
        assert f"| `{name}` | {default} | {field.description} |" in page


def test_links_between_pages_resolve():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"]\(([\w./-]+)#?([\w-]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text().lower()

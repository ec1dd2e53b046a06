import re
from pathlib import Path
from typing import get_args

import pytest
import toy

from wfstdec.errors import WfstdecError
from wfstdec.models.recipe import (
    Recipe,
    bundled_recipes,
)
from wfstdec.models.training.optimiser import learning_rate
from wfstdec.syntax.linearise import Form
from wfstdec.text.settings import assign


def recipes_of(family):
    return [Recipe.load(Path(name)) for name in bundled_recipes() if name.startswith(family)]


@pytest.mark.parametrize("name", bundled_recipes())
def test_a_bundled_recipe_loads_by_name_and_by_path(name):
    by_path = Recipe.load(bundled_recipes()[name])
    assert Recipe.load(Path(name)) == Recipe.load(Path(f"{name}.toml")) == by_path


@pytest.mark.parametrize("family", ["enja/small", "paper"])
def test_a_family_has_every_representation_over_the_same_subwords(family):
    recipes = recipes_of(family)
    assert {recipe.target.representation for recipe in recipes} == set(get_args(Form))
    assert len({recipe.source for recipe in recipes}) == 1
    ((text, _),) = {(recipe.target.subword_text, recipe.target.subwords) for recipe in recipes}
    assert text


def test_the_enja_recipes_name_files_of_the_corpus(shared_data):
    sides = [side for recipe in recipes_of("enja") for side in (recipe.source, recipe.target)]
    names = {name for side in sides for name in (side.train, side.dev, side.subword_text) if name}
    assert names
    assert names <= {path.name for path in (shared_data / "enja").iterdir()}


@pytest.mark.parametrize("update", [1, 4000, 8000, 90000])
def test_the_paper_recipes_follow_the_schedule_of_tensor2tensor(update):
    training = Recipe.load(Path("paper/derivation")).training
    noam = 0.2 * 10 * 512**-0.5 * min(update * 8000**-1.5, update**-0.5)
    assert learning_rate(training, update, 100_000) == pytest.approx(noam, rel=1e-3)


def test_the_manual_explains_every_key():
    manual = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text(encoding="utf-8")
    dumps = [recipe.model_dump(exclude={"format_version"}) for recipe in recipes_of("enja")]
    explained = set(re.findall(r"^\| `(\w+)`", manual, re.MULTILINE))
    assert {key for dump in dumps for table in dump.values() for key in table} <= explained


def test_a_file_hides_a_bundled_name_and_a_folder_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("enja/pos").mkdir(parents=True)
    toy.write_recipe(Path("enja/tree.toml"))
    assert Recipe.load(Path("enja/tree.toml")).target.representation == "plain"
    assert Recipe.load(Path("enja/pos")).target.representation == "pos"


def test_an_unknown_name_lists_the_bundled_recipes():
    with pytest.raises(WfstdecError, match=r"enja/absent is neither .*enja/demo-plain"):
        Recipe.load(Path("enja/absent"))


def test_crlf_and_a_byte_order_mark_change_nothing(tmp_path):
    clean, messy = bundled_recipes()["paper/tree"], tmp_path / "messy.toml"
    messy.write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n"))
    assert Recipe.load(messy) == Recipe.load(clean)


def test_a_recipe_overrides_its_base_key_by_key(tmp_path):
    toy.write_lines(tmp_path / "a.toml", ['base = "paper/pos"', "[training]", "seed = 5"])
    toy.write_lines(tmp_path / "b.toml", ['base = "a.toml"', "[model]", "heads = 2"])
    changes = ["training.seed=5", "model.heads=2"]
    assert Recipe.load(tmp_path / "b.toml") == Recipe.load(Path("paper/pos"), changes)


@pytest.mark.parametrize(("base", "cause"), [("a.toml", "base of itself"), ("b", "b is neither")])
def test_a_bad_base_is_named(tmp_path, base, cause):
    toy.write_lines(tmp_path / "a.toml", [f'base = "{base}"'])
    with pytest.raises(WfstdecError, match=rf"a\.toml.*{cause}"):
        Recipe.load(tmp_path / "a.toml")


def test_bad_toml_names_its_file_and_line(tmp_path):
    toy.write_lines(tmp_path / "bad.toml", ["[source]", "", "train = unquoted"])
    with pytest.raises(WfstdecError, match=r"bad\.toml: .*line 3"):
        Recipe.load(tmp_path / "bad.toml")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2", 2),
        ("[0.5, 0.25]", [0.5, 0.25]),
        ("true", True),
        ('"2"', "2"),
        (" a b=c ", " a b=c "),
        ("1\nc = 2", "1\nc = 2"),
        ("", ""),
    ],
)
def test_a_set_value_is_toml_or_else_a_string(text, value):
    table = {"a": {"kept": 1}}
    assign(table, f"a.b={text}")
    assert table == {"a": {"kept": 1, "b": value}}


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("training.update=3", r"unknown key 'training\.update'"),
        ("training.updates=0", r"training\.updates: .*greater than 0"),
        ("training.learning_rate=nan", r"training\.learning_rate: .*finite"),
        (f"training.seed={2**64}", r"training\.seed: .*less than"),
        ("training.precision=int8", r"training\.precision: .*'bfloat16'"),
        ("model.heads=5", "multiple of heads"),
        ("target.representation=pos", 'set format = "ptb"'),
        ("format_version=2", "format_version"),
        ("model.kind=rnn", r"unknown key 'model\.width'"),
        ("model.kind=cnn", 'kind must be "transformer" or "rnn"'),
        ("model.width.x=1", "width is not a table"),
        ("model.width", "expected KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(WfstdecError, match=message):
        Recipe.load(Path("enja/demo-plain"), [assignment])

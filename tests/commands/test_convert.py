import gzip
import io
import subprocess
import sys
from types import SimpleNamespace

import pytest

from wfstdec.commands.convert import convert_file

TABLE_1 = {
    "ptb": "(ROOT (S (NP (DT No) (NNS complications)) (VP (VBD occurred))))",
    "tree": "(ROOT (S (NP (DT No ) (NNS complications ) ) (VP (VBD occurred ) ) ) )",
    "rules": "ROOT→S ; S→NP VP ; NP→DT NNS ; DT→No ; NNS→complications ; VP→VBD ; VBD→occurred",
    "derivation": "S</R> NP VP</R> DT NNS</R> No complications VBD</R> occurred",
    "pos": "DT No NNS complications VBD occurred",
    "plain": "No complications occurred",
}
WHOLE_FORMS = ["ptb", "tree", "rules", "derivation"]
FLAT_PAIRS = [("pos", "pos"), ("pos", "plain"), ("plain", "plain")]


@pytest.fixture
def convert(run):
    def converted(text, source, target, *options):
        result = run("convert", "--from", source, "--to", target, *options, stdin=text)
        return result.stdout_bytes.decode()

    return converted


@pytest.mark.parametrize(
    ("source", "target"), [*((s, t) for s in WHOLE_FORMS for t in TABLE_1), *FLAT_PAIRS]
)
def test_table_1_with_blank_lines_in_place(convert, source, target):
    row = TABLE_1[target]
    text = f"\n{TABLE_1[source]}\n \t\n{TABLE_1[source]}\n\n"
    assert convert(text, source, target) == f"\n{row}\n\n{row}\n\n"


@pytest.mark.parametrize("form", WHOLE_FORMS)
def test_bom_crlf_and_spacing_change_nothing(convert, form):
    row = TABLE_1[form].replace(" ", " \t ")
    assert convert(f"\ufeff{row}\r\n\r\n {row}", form, "pos") == "{0}\n\n{0}\n".format(
        TABLE_1["pos"]
    )


def test_only_lf_ends_a_line(convert):
    assert convert("(NN a\u2028b\x85)\n", "ptb", "plain") == "a\u2028b\x85\n"


def test_failed_parses_keep_their_lines(run):
    result = run("convert", "--from", "ptb", "--to", "plain", stdin="(NN a)\n(())\n(NN b)\n")
    assert result.stdout == "a\n\nb\n"
    assert "1 tree(s) had no words" in result.stderr


def test_blank_lines_only_separate_trees_that_span_lines(convert):
    text = "\n( (CODE a))\n\n(())\n\n( (S (NN b)\n\n  (NN c)))\n\n"
    assert convert(text, "ptb", "plain") == "a\n\nb c\n"


def test_two_trees_on_a_line_are_reported(run):
    result = run("convert", "--from", "ptb", "--to", "plain", stdin="(NN a)\n(NN b) (NN c)\n")
    assert result.stdout == "a\nb\nc\n"
    assert "line 2 holds more than one tree" in result.stderr


def test_tags_replace_the_penn_set(convert):
    derivation = "NN</R> NP VP</R> a b\n"
    tree = convert(derivation, "derivation", "ptb", "--tags", "NP VP")
    assert tree == "(ROOT (NN (NP a) (VP b)))\n"


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [
        ("ptb", "(S (NN a)", "lacks 1 closing"),
        ("ptb", "(ROOT (S (NN a)\n(ROOT (NN b))", "still open at the ROOT of line 3"),
        ("ptb", "( (S (NN a))\n( (NN b))", "left open"),
        ("ptb", "(NN a))", "')' is outside any tree"),
        ("ptb", "(NP the dog)", "'dog' has no tag"),
        ("ptb", "(NP (NN))", "(NN) has no word"),
        ("ptb", "(NP " * 5000, "deeper than the limit"),
        ("tree", "(ROOT (NN a )", "lacks 1 closing"),
        ("tree", "(ROOT (NN a ) ) )", "follows the end"),
        ("tree", "(S (NN a ) )", "not '(ROOT'"),
        ("tree", "(ROOT (NN a b ) )", "'b' has no tag"),
        ("derivation", "S</R> NP VP</R> NN</R> a", "ends before VP"),
        ("derivation", "S</R> NP VP</R> DT NN", "rule for NP has no </R>"),
        ("derivation", "NN</R> a b", "'b' follows the end"),
        ("derivation", "NN </R> a", "must be joined"),
        ("derivation", "f(x)</R> NN</R> a", "holds a bracket"),
        ("rules", "ROOT→S ; S→NP VP ; VP→VB ; VB→go", "rule 3 expands VP, but NP"),
        ("rules", "ROOT→S", "ends before S"),
        ("rules", "ROOT→NN NN→a", "no ' ; ' before"),
        ("rules", "ROOT -> NN", "rule 1 starts with 'ROOT'"),
        ("rules", "ROOT→NN ; NN→a ; NN→b", "rule 3 follows the end"),
        ("pos", "DT a NN", "'NN' is left over"),
    ],
    ids=lambda value: value[:30],
)
def test_malformed_input_is_named_and_spares_the_output(refused, tmp_path, source, line, cause):
    bad = tmp_path / "bad.txt"
    output = tmp_path / "output.txt"
    bad.write_text(f"{TABLE_1[source]}\n{line}\n", encoding="utf-8")
    output.write_text("older")
    target = "plain" if source == "pos" else "ptb"
    message = refused("convert", "--from", source, "--to", target, "-i", bad, "-o", output)
    assert f"{bad}, line 2: " in message
    assert cause in message
    assert output.read_text() == "older"


@pytest.mark.parametrize(("source", "target"), [("plain", "pos"), ("pos", "derivation")])
def test_flat_forms_cannot_gain_structure(refused, source, target):
    message = refused("convert", "--from", source, "--to", target, stdin="")
    assert f"cannot convert {source} to {target}" in message


def test_files_may_be_gzipped_but_not_overwrite_the_input(convert, refused, tmp_path):
    trees = tmp_path / "trees.gz"
    words = tmp_path / "words.gz"
    trees.write_bytes(gzip.compress(TABLE_1["ptb"].encode()))
    assert convert(None, "ptb", "plain", "-i", trees, "-o", words) == ""
    assert gzip.decompress(words.read_bytes()).decode() == TABLE_1["plain"] + "\n"
    message = refused("convert", "--from", "ptb", "--to", "ptb", "-i", trees, "-o", trees)
    assert "also an input" in message


@pytest.mark.parametrize("form", WHOLE_FORMS)
def test_each_tree_is_written_before_the_next_is_read(form, monkeypatch):
    written = io.BytesIO()

    def lines():
        for count in range(3):
            assert written.getvalue().count(b"\n") == count
            yield f"{TABLE_1[form]}\n".encode()

    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=lines()))
    monkeypatch.setattr(sys, "stdout", SimpleNamespace(buffer=written))
    convert_file(form, "plain", None, None)
    assert written.getvalue().decode() == f"{TABLE_1['plain']}\n" * 3


def test_convert_and_eval_do_not_import_torch():
    modules = "sys, wfstdec.cli, wfstdec.commands.convert, wfstdec.commands.evaluation"
    program = f"import {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("split", ["dev", "test"])
def test_the_corpus_comes_back_byte_for_byte(convert, shared_data, split):
    trees = (shared_data / f"enja/{split}.en.ptb").read_bytes()
    for form in WHOLE_FORMS:
        assert convert(convert(trees, "ptb", form), form, "ptb").encode() == trees
    assert (
        convert(trees, "ptb", "plain").encode() == (shared_data / f"enja/{split}.en").read_bytes()
    )


@pytest.mark.parametrize("pattern", ["gum/*.ptb", "masc/*.mrg"])
def test_real_treebanks_survive_every_whole_form(convert, shared_data, pattern):
    paths = sorted((shared_data / "treebanks").glob(pattern))
    trees = "".join(convert(None, "ptb", "ptb", "-i", path) for path in paths)
    assert trees.count("\n") == trees.count("(ROOT ") > 100
    assert "-NONE-" not in trees
    assert "-SBJ" not in trees
    for form in WHOLE_FORMS:
        assert convert(convert(trees, "ptb", form), form, "ptb") == trees

"""Input files as Windows editors and spreadsheets save them."""

import csv
import io
import re
from functools import partial
from pathlib import Path

import pytest

from wfstdec import Decoder, WfstdecError, fsts, read_sentences
from wfstdec.decoding.loading import vocabulary_of
from wfstdec.models.recipe import Recipe
from wfstdec.options import Job
from wfstdec.sgnmt.arguments import read_arguments
from wfstdec.syntax.sentence_files import records
from wfstdec.text.spreadsheets import read_sheet

CHOICES = ["a b", 'big, old 5" a', "big, old a", "é a", "é"]
LATTICE = "0 1 2 2 0\n1 2 4 4 1\n1 2 5 5 2\n2 3 1 1 0\n3\n"
SGNMT = "sgnmt --src_test source --predictors fst --fst_path lattice --use_fst_weights true"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("source").write_text("4\n")
    Path("lattice").write_text(LATTICE)
    Path("system").write_text("a b c d\nthe cat\n")


def sheet(rows, delimiter="\t", quoting=csv.QUOTE_MINIMAL):
    """Writes rows as a spreadsheet would: with a BOM, CRLF, and an empty last column."""
    text = io.StringIO()
    width = max(map(len, rows)) + 1
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([*row, *[""] * (width - len(row))] for row in rows)
    return f"\ufeff{text.getvalue()}"


def typed(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def excel(rows):
    """Writes Excel's tab-separated text, which also has quotes round a cell with a comma."""

    def quoted(cell):
        if "," in cell or '"' in cell:
            return '"' + cell.replace('"', '""') + '"'
        return cell

    lines = ["\t".join(quoted(str(cell)) for cell in [*row, ""]) for row in rows]
    return "".join(f"{line}\r\n" for line in lines)


def decoded(kind, run, path):
    """Returns the score of each output that a predictor of this kind and file allows."""
    specs = [f"{kind}:{path}"]
    given = {}
    if kind != "nbest":
        specs.append("nbest")
        given["nbest"] = [CHOICES]
    (result,) = Decoder(specs, beam=8, nbest=8).decode(["a cat"], **given)
    assert result.hypotheses
    return {hypothesis.text: hypothesis.score for hypothesis in result.hypotheses}


def printed(command, run, path):
    return run(*command.format(path).split()).stdout_bytes


# Each kind of file has a function that reads it, and some rows.
TABLES = {
    "terms": (partial(decoded, "terms"), [["big, old", '5"|é']]),
    "ban": (partial(decoded, "ban"), [["big, old"], [], ["b"]]),
    "glossary": (partial(decoded, "glossary"), [["cat", "big, old"], [], ["a", '5"']]),
    "ngramc": (partial(decoded, "ngramc"), [["big, old", 1.5], [], ["é", -2]]),
    "words": (partial(printed, "fst build --words {}"), [["big, old"], [], ['5"']]),
    "vocabulary": (
        lambda run, path: vocabulary_of(f"words:{path}").spellings,
        [[",", 9], [], ['"', 3], ["é", 1]],
    ),
    "table": (partial(printed, "fst build --table {}"), [["a, b", '5"', 1.5], [], ["é", "e"]]),
    "symbols": (
        lambda run, path: list(fsts.read_symbols(path)),
        [["<eps>", 0], [",", 1], [], ['"', 2], [";", 3]],
    ),
    "fst": (
        lambda run, path: str(fsts.read_fst(path)),
        [[0, 1, ",", 0.5], [], [1, 2, '"'], [1, 2, "é", 2], [2]],
    ),
    "wmap": (
        partial(printed, f"{SGNMT} --wmap {{}} --postprocessing word"),
        [[",", 4], [], ['"', 5]],
    ),
    "id lattice": (
        partial(printed, f"{SGNMT} --fst_path {{}}"),
        [list(map(int, line.split())) for line in LATTICE.splitlines()],
    ),
}
SHEETS = {
    "notepad.txt": lambda rows: "\ufeff" + typed(rows).replace("\n", "\r\n")[:-2],
    "excel.txt": excel,
    "quoted.tsv": partial(sheet, quoting=csv.QUOTE_NONNUMERIC),
    "commas.CSV": partial(sheet, delimiter=","),
    "semicolons.csv": lambda rows: sheet(rows, ";").replace(".5", ",5"),
    "quoted.csv": partial(sheet, delimiter=",", quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_reads_alike_however_it_was_saved(kind, run):
    read, rows = TABLES[kind]
    Path("clean").write_text(typed(rows), "utf-8")
    expected = read(run, "clean")
    for name, save in SHEETS.items():
        Path(name).write_bytes(save(rows).encode())
        assert read(run, name) == expected, name


TEXTS = {
    "nbest": (partial(decoded, "nbest"), "0 ||| a, b ||| f= 1 ||| -1\n\n0 ||| é ||| f= 2 ||| -2"),
    "forced": (partial(decoded, "forced"), "é a"),
    "prefix": (partial(decoded, "prefix"), "é"),
    "bow": (partial(decoded, "bow"), "a é"),
    "trees": (partial(printed, "convert --from ptb --to tree -i {}"), "(S\n (NN é))\n\n(NN a)"),
    "rules": (partial(printed, "convert --from rules --to ptb -i {}"), "ROOT→NN ; NN→é"),
    "references": (partial(printed, "eval -r {} system"), "a b c d\nthe café"),
    "source": (partial(printed, f"{SGNMT} --src_test {{}}"), "4 5\n\n4"),
    "config": (lambda run, path: Job.load(Path(path), {}, []), "beam = 2\n\n[set.a]\nb = 'é'"),
    "recipe": (
        lambda run, path: Recipe.load(Path(path)),
        'base = "enja/tree"\n\n[source]\ntrain = "é"',
    ),
    "ini": (
        lambda run, path: read_arguments(["--config_file", path]),
        "predictors: wc\n\nsrc_test: é",
    ),
}


@pytest.mark.parametrize("kind", TEXTS)
def test_a_bom_crlf_and_empty_last_cells_change_nothing(kind, run):
    read, text = TEXTS[kind]
    Path("file").write_text(f"{text}\n", "utf-8")
    expected = read(run, "file")
    Path("file").write_bytes(("\ufeff" + text.replace("\n", "\t\r\n") + "\t").encode())
    assert read(run, "file") == expected


@pytest.mark.parametrize("kind", [*TABLES, *sorted(TEXTS.keys() - {"source"})])
def test_utf_16_is_refused_by_name(kind, refused):
    read, content = (TABLES | TEXTS)[kind]
    Path("wide").write_text(content if kind in TEXTS else typed(content), "utf-16")

    def run(*arguments):
        raise WfstdecError(refused(*arguments))

    with pytest.raises(WfstdecError, match=r"wide.*UTF-8"):
        read(run, "wide")


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("symbols", "Symbol\tID\na\t1\n", "line 1: expected a symbol .* no title or header"),
        ("fst", "My lattice\n0 1 a\n1\n", "line 1: expected `from to.* no title"),
        ("wmap", "word,id\na,4\n", "line 1: expected a token id, not 'id'"),
        ("ngramc", "n-gram\tvalue\na\t1\n", "line 1: expected `words : value`"),
        ("nbest", "0\ta b\t-1\n", r"line 1: expected `id \|\|\|"),
        ("terms", "Terms\né\n", "has 2"),
        ("words", "a\nb\t12\n", "line 2: expected one entry a line"),
        ("trees", "Treebank\n(NN a)\n", "line 1: 'Treebank' is outside any tree"),
        ("config", "Beam = 2\n", "unknown key 'Beam'; keys are in lower case"),
        ("recipe", "base = enja/tree\n", "line 1.*text goes in quotes"),
        ("config", 'beam = 2\ninput = "C:\\Users\\a"\n', "line 2.*single quotes"),
        ("config", "input = “a”\n", "line 1.*straight"),
        ("config", "tree = TRUE\n", "line 1.*lower case"),
        ("ini", "[sgnmt]\nbeam = 4\n", "line 2: not valid YAML"),
        ("ini", "Beam: 4\n", "line 1: unknown flag Beam: did you mean beam"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(kind, content, message, refused):
    Path("file").write_text(content, "utf-8")

    def run(*arguments):
        raise WfstdecError(refused(*arguments))

    with pytest.raises(WfstdecError, match=f"file.*{message}"):
        (TABLES | TEXTS)[kind][0](run, "file")


@pytest.mark.parametrize(
    ("content", "warns"), [('5" disk\t"a, b"', False), ('"hello"\tworld', True)]
)
def test_quotes_that_no_spreadsheet_would_add_are_text(content, warns, caplog):
    Path("file").write_text(content)
    assert read_sheet(Path("file"), "cells") == [content]
    assert ("file, line 1: the quotes are taken as part" in caplog.text) == warns


def test_terms_parted_by_commas_get_a_warning(caplog):
    Path("terms").write_text("1,000\n\n")
    Decoder("terms:terms,forced")
    assert not caplog.text
    Path("terms").write_text("cat,dog\nfish\n")
    Decoder("terms:terms,forced")
    assert "terms: a comma or semicolon is part of a phrase" in caplog.text


def test_references_that_a_spreadsheet_quoted_get_a_warning(run):
    Path("quoted").write_text('"a, b c d"\nthe cat\n')
    assert "quoted has quotes round lines" in run("eval", "-r", "quoted", "system").stderr
    assert not run("eval", "-r", "quoted", "quoted").stderr


def test_given_outputs_that_a_spreadsheet_quoted_get_a_warning(caplog):
    Path("given").write_text('"Yes," he said, "no"\nthe cat\n')
    Decoder("forced:given")
    assert not caplog.text
    Path("given").write_text('"a, b"\nthe cat\n')
    Decoder("forced:given")
    assert "given has quotes round lines" in caplog.text


CONLLU = [
    ["#"],
    ['# text = ", é'],
    [1, '"', '"', "PUNCT", "``", "_", 3, "punct", "_", "SpaceAfter=No"],
    [2, ",", ",", "PUNCT", ",", "_", 3, "punct", "_", "_"],
    [3, "é", "é", "PRON", "_", "PronType=Int,Rel", 0, "root", "_", "_"],
    [],
    [1, '""', "a", "X", "_", "_", 0, "root", "_", "_"],
]
HEADER = ["Id", "Form", "Lemma", "UPOS", "XPOS", "Feats", "Head", "Deprel", "Deps", "Misc"]


def sentences(text, form):
    Path("file").write_bytes(text.encode(errors="surrogateescape"))
    return list(read_sentences("file", form))


@pytest.mark.parametrize("above", [[], [HEADER], [["2024 parses"], [], HEADER, []]])
def test_conllu_reads_alike_however_it_was_saved(above):
    expected = sentences(typed(CONLLU), "conllu")
    assert [sentence.words for sentence in expected] == [['"', ",", "é"], ['""']]
    for save in (SHEETS["notepad.txt"], excel, sheet):
        assert sentences(save(above + CONLLU), "conllu") == expected


def test_trees_and_columns_of_tags_lose_a_spreadsheets_quotes():
    trees = [['(S (`` ") (, ,))'], [], ["(NN a)"]]
    assert sentences(excel(trees), "ptb") == sentences(typed(trees), "ptb")
    Path("file").write_text(excel([[",", ","], ['"', "``"], ["#", "#"]]))
    assert list(records(Path("file"), "columns")) == [
        [(1, ",\t,\t"), (2, '"\t``\t'), (3, "#\t#\t")]
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("01-Feb" + "\t_" * 9, "line 1: .*a date of a range"),
        ("1" + ",_" * 9, "line 1: .*parted by tabs"),
    ],
    ids=["date", "commas"],
)
def test_conllu_that_cannot_be_mended_names_the_cause(text, message):
    assert re.search(f"file, {message}", sentences(text, "conllu")[0].error)


def test_conllu_in_utf_16_is_refused_as_a_whole():
    with pytest.raises(WfstdecError, match="file, line 1: not valid UTF-8, but UTF-16"):
        sentences(typed(CONLLU).encode("utf-16").decode(errors="surrogateescape"), "conllu")


def test_a_line_of_invalid_utf_8_fails_alone(run):
    Path("source").write_bytes(b"4\n\xff\n4\n")
    run("fst", "build", "--pattern", "4", "-o", "four")
    for command in (SGNMT, "fst apply four -i source"):
        result = run(*command.split(), status=3)
        assert result.stdout == "4\n\n4\n"
        assert result.stderr.startswith("line 2: ") and "not valid UTF-8" in result.stderr

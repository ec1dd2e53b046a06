"""`wfstdec fst` and `wfstdec.fsts`."""

import itertools
import random
import re
from xml.etree import ElementTree

import pynini
import pytest

from wfstdec import Decoder, WfstdecError, fsts

AWKWARD = ["[1]", "C++", "a|b", "a]", 'say "\\n"', "<b>&amp;", "một 😀"]
TEXTS = ["".join(each) for size in range(4) for each in itertools.product("aBé1 -語", repeat=size)]


def accepts(fst, text):
    return pynini.compose(fsts.literal(text), fst).num_states() > 0


@pytest.mark.parametrize(
    "expression",
    [
        r"\w+ \d?", r"(a|é|)*1{2,3}", r"[^a\s]{0,2}\W", r"(?i)b[É-Ê]?\S*", r"^(?:.|a\-)\D$",
        r"(?a)\w*", r".*\ba\b.*", r"(a?){2}(?i:b)+?", r"(\b.){1,3}", "", r"(a{0,2}|B){0,2}",
        r"[^\W\d]\s",
    ],
)  # fmt: skip
def test_a_pattern_accepts_what_re_matches(expression):
    fst = fsts.pattern(expression).arcsort("ilabel")
    assert [t for t in TEXTS if accepts(fst, t)] == [
        t for t in TEXTS if re.fullmatch(expression, t)
    ]


def test_a_range_of_characters_holds_exactly_its_members():
    generator = random.Random(0)
    edges = [0x7F, 0x80, 0x7FF, 0x800, 0xFFF, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x3FFFF, 0x10FFFF]
    codes = [*edges, *(generator.randrange(0x21, 0xD000) for _ in range(20))]
    for _ in range(15):
        low, high = sorted(generator.sample(codes, 2))
        fst = fsts.pattern(f"[{re.escape(chr(low))}-{re.escape(chr(high))}]")
        assert all(accepts(fst, chr(code)) == (low <= code <= high) for code in codes)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("((a{999}){999}){999}", "too large"),
        (r"\w{1,60000}", "too large"),
        ("(a", "missing"),
        (r"(a)\1", "backreference"),
        ("(?=a)a", "lookahead"),
        ("a^b", "no path leads"),
        (r"\p{Nothing}", "no Unicode property"),
    ],
)
@pytest.mark.slow
def test_a_pattern_that_cannot_be_built_is_refused(expression, message):
    with pytest.raises(WfstdecError, match=f"^regex: pattern .*{message}"):
        Decoder(f"regex:{expression}")


def test_a_pattern_with_a_billion_deterministic_states_decodes():
    expression = "[ab]*a[ab]{30}"
    assert re.fullmatch(expression, Decoder(f"regex:{expression}").decode(None)[0].text)


def test_entries_stay_text_in_a_list_and_a_table(run, tmp_path):
    words = tmp_path / "words"
    words.write_text("".join(f"{entry}\r\n\r\n" for entry in AWKWARD))
    path = tmp_path / "words.fst"
    run("fst", "build", "--words", words, "-o", path)
    assert run("fst", "apply", path, *AWKWARD).stdout.splitlines() == AWKWARD
    assert f"paths             {len(AWKWARD)}\n" in run("fst", "info", path).stdout
    assert "cannot read '\\x01' at the start" in run("fst", "apply", path, "\x01", status=3).stderr
    run("fst", "build", "--words", words, "--sequences", "-o", path)
    assert run("fst", "apply", path, stdin="C++ [1] C++\n").stdout == "C++ [1] C++\n"
    mapping = fsts.table(zip(AWKWARD, AWKWARD[::-1], strict=True))
    assert [fsts.apply(mapping, entry)[0].text for entry in AWKWARD] == AWKWARD[::-1]


def test_a_table_maps_whole_words_within_text_at_its_costs(run, refused, tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("from;to;cost\ngrey;gray;-0,5\nat;@;2\n")
    path = tmp_path / "t.fst.gz"
    run("fst", "build", "--table", table, "--within-text", "-o", path)
    assert run("fst", "apply", path, "a grey cat, greyer", "--nbest", 5).stdout.splitlines() == [
        "0 ||| a gray cat, greyer ||| cost= -0.5 ||| 0.5",
        "0 ||| a grey cat, greyer ||| cost= 0 ||| 0",
    ]
    table.write_text("a\tb\nc\td\tcheap\n")
    assert "table.csv, line 2: the third" in refused("fst", "build", "--table", table, "-o", path)
    assert "give one of" in refused("fst", "build", "-o", path)
    assert "also an input" in refused("fst", "build", "--table", table, "-o", table)


def test_the_transducer_between_two_models_is_the_one_that_a_search_uses(
    run, toy_model, toy_lines, tmp_path
):
    syntax, plain = toy_model("derivation"), toy_model("plain")
    path = tmp_path / "bridge.fst"
    run("fst", "build", "--from", syntax, "--to", plain, "-o", path)
    automatic, given = (
        Decoder([plain, syntax], settings={"nmt2": keys}).decode(toy_lines)
        for keys in ({}, {"transducer": str(path)})
    )
    assert [r.hypotheses[0].predictors["nmt2"].tokens for r in given] == [
        r.hypotheses[0].predictors["nmt2"].tokens for r in automatic
    ]


def test_a_transducer_from_words_to_a_models_pieces(run, toy_model, tmp_path):
    words = tmp_path / "words"
    words.write_text("cat\nred\n")
    sides = "--from", f"words:{words}", "--to", toy_model("plain", 35)
    path = tmp_path / "bridge.fst"
    run("fst", "build", *sides, "-o", path)
    assert run("fst", "apply", path, "red cat", "--nbest", 1).stdout.split(" ||| ")[1] == "red cat"


def test_a_drawing_shows_symbols_as_text(run, tmp_path):
    fst, table = pynini.Fst(), pynini.SymbolTable()
    table.add_symbol("<eps>")
    fst.add_states(len(AWKWARD) + 1)
    for state, entry in enumerate(AWKWARD):
        fst.add_arc(state, pynini.Arc(table.add_symbol(entry), state + 1, 0, state + 1))
    fst.set_start(0).set_final(len(AWKWARD), 1.5).set_input_symbols(table).set_output_symbols(table)
    path = str(tmp_path / "a.fst")
    fst.write(path)
    picture = ElementTree.fromstring(run("fst", "draw", path).stdout)
    shown = {element.text for element in picture.iter("{http://www.w3.org/2000/svg}text")}
    assert shown >= {*AWKWARD, "7/1.5"}
    dot = tmp_path / "a.dot"
    run("fst", "draw", path, "-o", dot)
    assert dot.read_text().startswith("digraph")
    with pytest.raises(WfstdecError, match="limit of 500 edges"):
        fsts.draw(pynini.accep("a" * 501))


def test_info_describes_each_fst_of_an_archive(run, tmp_path):
    path = str(tmp_path / "all.far")
    with pynini.Far(path, "w") as archive:
        archive.add("empty", pynini.Fst())
        archive.add("loop", pynini.cross("a", pynini.accep("b", weight=2)).plus)
    empty, loop = (
        dict(re.findall(r"  (.*?)  +(.*)", part))
        for part in run("fst", "info", path).stdout.split("loop:")
    )
    assert (empty["states"], empty["paths"], empty["best cost"]) == ("0", "0", "none")
    assert [loop[key] for key in ("cyclic", "acceptor", "paths", "best cost")] == [
        "yes",
        "no",
        "inf",
        "2",
    ]


def test_a_table_may_delete_and_have_costs_on_some_rows(run, tmp_path):
    table = tmp_path / "table.csv"
    table.write_bytes(b"it,es\rum,\rit,er,2\r")
    path = tmp_path / "table.fst"
    run("fst", "build", "--table", table, "-o", path)
    assert fsts.apply(fsts.read_fst(path), "it", nbest=2) == [("es", 0), ("er", 2)]
    assert fsts.apply(fsts.read_fst(path), "um") == [("", 0)]
    run("fst", "build", "--table", table, "--header", "-o", path)
    assert fsts.apply(fsts.read_fst(path), "it", nbest=2) == [("er", 2)]


@pytest.mark.parametrize("is_from_text", [True, False])
def test_text_runs_through_a_bridge_of_bytes(is_from_text, run, tmp_path):
    words = tmp_path / "words"
    words.write_text("the\ndóg\n")
    inner, outer = ["text", f"words:{words}"][:: 1 if is_from_text else -1]
    path = tmp_path / "bridge.fst"
    run("fst", "build", "--from", inner, "--to", outer, "-o", path)
    assert run("fst", "apply", path, "the dóg").stdout == "the dóg\n"

"""FSTs as users store them, users' own transducers, and lattices on disk."""

import gzip
import math

import pynini
import pytest
import pywrapfst
from oracles import best_total, random_model, words

from wfstdec import Decoder, Vocabulary, WfstdecError, fsts
from wfstdec.fsts.io.arrays import ArcArrays

WIDE = {"beam": 50, "nbest": 50, "length_penalty": 0, "inner_beam": 30}
EXPECTED = {"a cat": -1.5, "a dög": -2.5}
SYMBOLS = "<eps> 0\ndög 1\na 7\ncat 3\n<s> 4\nsil 5\n"
NAMED = "0 1 <s>\n1 2 a 0.5\n2 3 cat\n2 3 dög 1\n3 4 <eps>\n4 1\n"
NUMBERED = "0\t1\t4\t4\n1\t2\t7\t7\t0.5\n2\t3\t3\t3\n2\t3\t1\t1\t1\n3\t4\t5\t5\n4\t1\n"


def lattice(**keys):
    return pynini.union(
        *(pynini.accep(text, weight=-score, **keys) for text, score in EXPECTED.items())
    )


def decoded(spec, **keys):
    results = Decoder(spec, settings={"fst": keys}, **WIDE).decode(None)
    return [result.error or {h.text: h.score for h in result.hypotheses} for result in results]


@pytest.mark.parametrize(
    ("name", "content", "keys"),
    [
        ("a.fst", lattice().write_to_string(), {}),
        ("a.fst.gz", gzip.compress(lattice().write_to_string()), {}),
        ("log.fst", lattice(arc_type="log").write_to_string(), {}),
        ("log64.fst", lattice(arc_type="log64").write_to_string(), {}),
        ("utf8.fst", lattice(token_type="utf8").write_to_string(), {"labels": "UTF-8"}),
        ("output.fst", pynini.cross("zz", lattice()).write_to_string(), {}),
        ("input.fst", pynini.cross(lattice(), "zz").write_to_string(), {"side": "input"}),
        ("bytes.txt", str(lattice()).encode(), {}),
        ("words.txt", NAMED.encode(), {}),
        (
            "windows.txt.gz",
            gzip.compress(f"\ufeff{NAMED}\n".replace("\n", "\r\n\r\n").encode()),
            {},
        ),
        ("named.txt", NAMED.encode(), {"symbols": "symbols"}),
        ("numbered.txt", NUMBERED.encode(), {"symbols": "symbols", "ignore": "sil"}),
        (
            "pieces.txt",
            "0 1 ▁a 1.5\n1 2 ▁c\n2 4 at\n1 3 ▁d 1.0\n3 4 <0xC3><0xB6>g\n4\n".encode(),
            {},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_stored_form_gives_the_same_lattice(name, content, keys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(content)
    (tmp_path / "symbols").write_text(SYMBOLS)
    assert decoded(f"fst:{name}", **keys) == [pytest.approx(EXPECTED)]


def test_bulk_arrays_are_the_arcs_that_pynini_lists():
    fst = pynini.cross(lattice().star, pynini.accep("xy", weight=3))
    arrays = ArcArrays.of(fst)
    listed = [
        (a.ilabel, a.olabel, float(a.weight), a.nextstate)
        for s in fst.states()
        for a in fst.arcs(s)
    ]
    assert arrays.arcs.tolist() == listed
    assert pynini.equal(arrays.fst(), fst)


def test_an_archive_holds_one_for_each_line_or_named_rules(tmp_path):
    path = str(tmp_path / "all.far")
    with pynini.Far(path, "w") as archive:
        for key, text in {"A": "one", "B": "two"}.items():
            archive.add(key, pynini.accep(text))
    (tmp_path / "all.far.gz").write_bytes(gzip.compress((tmp_path / "all.far").read_bytes()))
    assert decoded(f"fst:{path}") == decoded(f"fst:{path}.gz") == [{"one": 0}, {"two": 0}]
    assert decoded(f"fst:{path}", rule="B") == [{"two": 0}]
    with pytest.raises(WfstdecError, match="name one rule of A, B"):
        decoded(f"fst:{path}", rule="C")
    with pytest.raises(WfstdecError, match=r"all\.far has 2"):
        Decoder(f"fst:{path}").decode(["x"])


def write_archive(path, entries, far_type="sttable"):
    arc_type = next(iter(entries.values())).arc_type()
    archive = pywrapfst.FarWriter.create(str(path), arc_type, far_type)
    for key in sorted(entries):
        archive[key] = entries[key]


@pytest.mark.parametrize("far_type", ["sttable", "stlist"])
@pytest.mark.parametrize("fst_type", ["vector", "const"])
@pytest.mark.parametrize("arc_type", ["standard", "log64"])
def test_numbered_keys_are_read_in_their_order(far_type, fst_type, arc_type, tmp_path):
    acceptors = {str(n): pynini.accep(f"n{n}", arc_type=arc_type) for n in (1, 2, 10)}
    entries = {key: pywrapfst.convert(fst, fst_type) for key, fst in acceptors.items()}
    path = tmp_path / "a.far"
    write_archive(path, entries, far_type)
    assert decoded(f"fst:{path}") == [{"n1": 0}, {"n2": 0}, {"n10": 0}]


@pytest.mark.parametrize("far_type", ["sttable", "stlist"])
def test_an_archive_that_is_cut_anywhere_is_refused(far_type, tmp_path):
    path = tmp_path / "a.far"
    write_archive(path, dict.fromkeys("ab", pynini.accep("x")), far_type)
    whole = path.read_bytes()
    for size in range(4, len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(WfstdecError, match=r"a\.far: the file is damaged or cut short"):
            fsts.read_fst(path, rule="a")


def test_a_lone_named_rule_serves_every_line(tmp_path):
    path = tmp_path / "a.far"
    write_archive(path, {"RULE": pynini.accep("x")})
    assert [result.text for result in Decoder(f"fst:{path}").decode(["a", "b"])] == ["x", "x"]


def test_lattices_of_a_range_of_lines_are_read_back_for_that_range(run, tmp_path):
    forced = tmp_path / "forced"
    forced.write_text("one\ntwo\nthree\n")
    part, path = ("decode", "-i", forced, "--range", "2:3"), tmp_path / "a.far"
    run(*part, "--predictors", f"forced:{forced}", "--format", "lattice", "-o", path)
    assert run(*part, "--predictors", f"fst:{path}").stdout == "two\nthree\n"


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (b"", {}, "empty"),
        (pynini.Fst().write_to_string(), {}, "empty"),
        (b"0 1 a\n", {}, "empty"),
        (lattice().write_to_string()[:-9], {}, "damaged"),
        (b"\x00\x01junk", {}, "neither"),
        (b"0 1 a\n1 x y z w v\n", {}, "line 2: expected"),
        (b"0 1 a nan\n1 2 a\n2\n", {}, "line 1: expected"),
        (b"0 1 a\n1 2 emu\n2\n", {"symbols": "symbols"}, "line 2: unknown symbol 'emu'"),
        (b"0 1 99\n1\n", {"symbols": "symbols"}, "unknown symbol: label 99"),
        (pynini.accep("[NP]").write_to_string(), {}, "unknown symbol.*escape"),
        (pynini.accep("a").write_to_string(), {"labels": "words"}, "no symbols"),
        (pynini.accep("a ").write_to_string(), {}, "none of its strings can be printed"),
        (pynini.accep("é", token_type="utf8").write_to_string(), {}, "set the key labels"),
        (b"0 1 <eps> -1.0\n1 0 <eps> 0.5\n1 2 a\n2\n", {}, "cycle of epsilons has a negative"),
        (b"0 1 a\n1 1 <s> -0.1\n1\n", {}, "cycle of epsilons has a negative"),
        (b"0 1 5 5\n1 2 7 7\n2\n", {}, "control characters: set the key symbols"),
        (b"0 1 a\n1\n", {"rule": "X"}, "is no archive"),
    ],
    ids=range(17),
)
def test_a_bad_fst_gets_an_error_with_its_file_and_cause(
    content, keys, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.fst").write_bytes(content)
    (tmp_path / "symbols").write_text(SYMBOLS)
    with pytest.raises(WfstdecError, match=rf"^fst: bad\.fst.*{message}"):
        decoded("fst:bad.fst", **keys)


@pytest.mark.slow
def test_no_damaged_byte_brings_the_process_down(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text(NAMED)
    whole = fsts.read_fst(path).write_to_string()
    refusals = 0
    for offset in range(len(whole)):
        path.write_bytes(whole[:offset] + bytes([whole[offset] ^ 0x7F]) + whole[offset + 1 :])
        try:
            Decoder(f"fst:{path}")
        except WfstdecError:
            refusals += 1
    assert refusals > len(whole) / 3


def test_no_lattice_at_all_is_an_error_before_the_work(tmp_path):
    with pytest.raises(WfstdecError, match="no file matches"):
        Decoder(f"fst:{tmp_path}/%d.fst")


@pytest.mark.parametrize("name", ["all.far", "all.far.gz", "each/%d.fst", "each/%d.fst.gz"])
def test_lattices_are_written_and_read_back_line_for_line(name, run, toy_model, toy_data, tmp_path):
    lines = (toy_data / "test.src").read_text().splitlines()[:12]
    source = "".join(f"{line}\n" for line in [*lines[:3], "", "x " * 2000, *lines[3:]])
    model = "decode", "--predictors", toy_model("plain"), "--length-penalty", 0
    run(*model, "--format", "lattice", "-o", tmp_path / name, stdin=source, status=3)
    alone = "decode", "--no-source", "--predictors", f"fst:{tmp_path / name}", "--length-penalty", 0
    second = run(*alone, status=3)
    assert second.stdout == run(*model, stdin=source, status=3).stdout
    assert second.stderr.startswith("line 5: fst:")


def test_a_users_transducer_maps_one_predictors_text_to_the_external_text(tmp_path):
    outer = random_model(Vocabulary.of_words(["color", "gray"]), 0)
    inner = random_model(Vocabulary.of_pieces(["▁colo", "ur", "r", "▁grey", "▁gray"]), 1)
    rows = [("colour", "color", 0.25), ("grey", "gray", 0.5)]
    path = str(tmp_path / "us.fst")
    fsts.table(rows, within_text=True).write(path)
    settings = {"byprefix": {"transducer": path}}
    decoder = Decoder([inner, outer], settings=settings, **WIDE)
    (result,) = decoder.decode(["x"], forced=["color gray"])
    costs = {"color gray": 0, "colour gray": 0.25, "color grey": 0.5, "colour grey": 0.75}
    inside = max(best_total(inner, "x", text) - cost for text, cost in costs.items())
    assert result.hypotheses[0].score >= best_total(outer, "x", "color gray") + inside - 1e-4
    reported = result.hypotheses[0].predictors["byprefix"]
    inner_ids = [inner.vocabulary.ids[token] for token in reported.tokens]
    assert reported.score == pytest.approx(inner.total("x", inner_ids))
    assert decoder.score(["x"], ["color gray"])[0].hypotheses[0].score == pytest.approx(
        result.hypotheses[0].score, abs=1e-4
    )


def test_a_transducer_with_symbols_maps_tokens_by_name(tmp_path):
    outer, inner = random_model(words(2), 0), random_model(words(3, "t"), 1)
    path = tmp_path / "map.txt"
    path.write_text("0 0 t2 w0 0.5\n0 0 t1 w0\n0 1 t0 <eps>\n1 0 t0 w1\n0\n")
    settings = {"byprefix2": {"transducer": str(path)}}
    (result,) = Decoder([outer, inner], settings=settings, **WIDE).decode(["x"], forced=["w1 w0"])
    inside = max(inner.total("x", [2, 2, 4]) - 0.5, inner.total("x", [2, 2, 3]))
    assert result.hypotheses[0].score == pytest.approx(outer.total("x", [3, 2]) + inside, abs=1e-4)
    path.write_text("0 0 t9 w0\n0\n")
    with pytest.raises(WfstdecError, match=r"map\.txt: unknown symbol 't9'"):
        Decoder([outer, inner], settings=settings).decode(["x"])


def test_a_lattice_in_another_style_joins_through_a_transducer():
    model = random_model(Vocabulary.of_pieces(["▁A", "▁a", "▁cat", "▁Cat", ".", "▁."]), 0)
    decoder = Decoder([model, "nbest"], settings={"nbest": {"transducer": "lowercase"}}, **WIDE)
    (result,) = decoder.decode(["x"], nbest=[[("a cat", -1.0)]], regex=["[Aa] [Cc]at"])
    texts = ["a cat", "A cat", "a Cat", "A Cat"]
    assert {hypothesis.text for hypothesis in result.hypotheses} == set(texts)
    assert (
        result.hypotheses[0].score
        >= max(best_total(model, "x", t) for t in texts) - 1.001
        > -math.inf
    )

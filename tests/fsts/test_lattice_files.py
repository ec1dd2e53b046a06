"""The lattices, byte FSTs, string files and n-best lists of other tools."""

import gzip
import math
import random

import pynini
import pytest

from wfstdec import Decoder, WfstdecError, fsts

WORDS = ["red", "read", "it's", "süß", "1,000", "a=b", "(x)"]
KALDI = "utt1 \n0\t1\tred\t1.5,20.25,3_3_4\n0\t1\tread\t2.5,10.5,3_5\n1\t0.5,0,\n\n"
SLF = "VERSION=1.0\nN=2 L=2\nI=0\nI=1\nJ=0 S=0 E=1 W=red a=-9 l=-1\nJ=1 S=0 E=1 W=read a=-5 l=-2\n"
PLF = "((('red',-1.0,1),('read',-4.0,1),),)\n"


def scores(path, kind="fst", **keys):
    """Each line's texts with their scores, or its error."""
    decoder = Decoder(
        f"{kind}:{path}", settings={kind: keys}, length_penalty=0, nbest=200, beam=200
    )
    results = decoder.decode(None)
    return [
        r.error or {h.text: pytest.approx(h.score, abs=1e-3) for h in r.hypotheses} for r in results
    ]


def saved(tmp_path, content, name="lattice"):
    path = tmp_path / name
    path.write_bytes(content.encode())
    return path


def random_links(rng):
    """Each link's nodes, word, and acoustic and language scores. Node 4 is the end."""
    ends = [(node, node + 1) for node in range(4)]
    ends += [sorted(rng.sample(range(5), 2)) for _ in range(4)]
    return sorted(
        (*pair, rng.choice(WORDS), -round(rng.uniform(0, 50), 2), -round(rng.uniform(0, 9), 2))
        for pair in ends
    )


def enumerated(links, acoustic_scale, lm_scale, node=0):
    best = {"": 0.0} if node == 4 else {}
    for source, target, word, acoustic, language in links:
        if source == node:
            for rest, score in enumerated(links, acoustic_scale, lm_scale, target).items():
                text = f"{word} {rest}".strip()
                total = score + acoustic_scale * acoustic + lm_scale * language
                best[text] = max(total, best.get(text, -math.inf))
    return best


def as_compact_kaldi(links, number):
    rows = (f"{s}\t{e}\t{word}\t{-lm},{-ac},7_7\n" for s, e, word, ac, lm in links)
    return f"{number} \n{''.join(rows)}4\n\n"


def as_kaldi(links, number):
    rows = (f"{s}\t{e}\t17\t{word}\t{-lm},{-ac}\n" for s, e, word, ac, lm in links)
    return f"utt-{number} \n{''.join(rows)}4\t0,0\n\n"


def as_slf(links, number):
    nodes = "".join(f"I={node} t=0.{node}\n" for node in range(5))
    rows = (
        f'J={n} START={s} E={e} W="{word}" acoustic={ac} l={lm}\n'
        for n, (s, e, word, ac, lm) in enumerate(links)
    )
    header = f'VERSION=1.0\nUTTERANCE="no. {number}"\n# sizes\nN=5 L={len(links)}\n'
    return header + nodes + "".join(rows)


def as_plf(links, number):
    nodes = (
        tuple((word, ac, lm, e - s) for s, e, word, ac, lm in links if s == node)
        for node in range(4)
    )
    return f"{tuple(nodes)}\n"


@pytest.mark.parametrize("write", [as_compact_kaldi, as_kaldi, as_slf, as_plf])
def test_a_file_of_random_lattices_reads_back_however_it_was_saved(write, tmp_path):
    rng = random.Random(0)
    lattices = [random_links(rng) for _ in range(5)]
    content = "".join(write(links, number) for number, links in enumerate(lattices, 10))
    expected = [enumerated(links, 1, 1) for links in lattices]
    assert scores(saved(tmp_path, content)) == expected
    assert scores(saved(tmp_path, "\ufeff" + content.replace("\n", "\r\n").rstrip())) == expected
    (tmp_path / "lattice.gz").write_bytes(gzip.compress(content.encode()))
    acoustic_scale = 2 if write is as_plf else 0.1
    assert scores(tmp_path / "lattice.gz", acoustic_scale=acoustic_scale, lm_scale=2) == [
        enumerated(links, acoustic_scale, 2) for links in lattices
    ]


def test_kaldis_word_ids_need_their_table(tmp_path):
    path = saved(tmp_path, KALDI.replace("red", "101").replace("read", "102"))
    symbols = saved(tmp_path, "<eps> 0\nred 101\nread 102\n#0 103\n", "words.txt")
    assert scores(path, symbols=symbols) == [{"read": -13.5, "red": -22.25}]
    with pytest.raises(WfstdecError, match="line 2: its words are numbers"):
        scores(path)


def test_a_kaldi_lattice_of_epsilons_needs_no_table(tmp_path):
    assert scores(saved(tmp_path, "silence \n0 1 <eps> 1,2,3_4\n1\n\n")) == [{"": -3}]


def test_a_long_damaged_weight_is_refused_without_backtracking(tmp_path):
    digits = "9" * 5000
    with pytest.raises(WfstdecError, match="line 3: expected the costs"):
        fsts.read_fst(saved(tmp_path, KALDI.replace("2.5,10.5", f"{digits},{digits}x")))


@pytest.mark.parametrize(
    ("weight", "cost"), [("5.5,120.25,1_2_3", 125.75), ("5,120,", 125), ("5.5,120", 125.5)]
)
def test_a_weight_shows_kaldi_without_a_key(weight, cost, tmp_path):
    assert scores(saved(tmp_path, f"0 1 hello {weight}\n1\n")) == [{"hello": -cost}]


def test_a_lone_pair_is_a_decimal_with_a_warning_unless_the_format_is_set(tmp_path, caplog):
    path = saved(tmp_path, "0 1 hello 5,120\n1\n")
    assert scores(path, format="Kaldi") == [{"hello": -125}]
    assert not caplog.text
    assert scores(path) == [{"hello": -5.12}]
    assert "line 1" in caplog.text and "fst.format" in caplog.text


def test_a_number_with_commas_may_be_an_output_label(tmp_path):
    assert scores(saved(tmp_path, "0 1 million 1,000,000\n1\n")) == [{"1,000,000": 0}]


def test_slf_has_words_on_nodes_its_own_scales_and_its_own_base(tmp_path):
    content = """base=10 lmscale=2 wdpenalty=-1 acscale=0.5 start=0 end=3
        I=0 W=!NULL
        I=1 W='em
        I=2 W=s\\303\\274\\303\\237
        I=3 W=!EXIT
        J=0 S=0 E=1 a=-2 l=-1 r=-1
        J=1 S=0 E=2 a=-8
        J=2 S=1 E=3 W=!NULL
        J=3 S=2 E=3 W=!NULL
    """
    path = saved(tmp_path, content)
    assert scores(path) == [{"'em": -5 * math.log(10), "süß": -5 * math.log(10)}]
    assert scores(path, lm_scale=0, acoustic_scale=1)[0]["'em"] == -4 * math.log(10)


def test_plf_has_moses_probabilities_epsilons_and_empty_lines(tmp_path):
    path = saved(tmp_path, "((('a',0.25,1),('*EPS*',0.5,1)),(('\\'s',1,1)))\n\n()\n((('b',0.5)))\n")
    first = {"a 's": math.log(0.25), "'s": math.log(0.5)}
    assert scores(path) == [first, {"": 0}, {"": 0}, {"b": math.log(0.5)}]


@pytest.mark.parametrize(
    ("escaped", "word"),
    [
        (r"s\xc3\xbc\xC3\x9F", "süß"),
        (r"s\xfc\xdf", "süß"),
        (r"\u732b\U0001f600", "猫😀"),
        (r"\\x41\xzz", r"\x41xzz"),
    ],
)
def test_plf_has_pythons_escapes(escaped, word, tmp_path):
    assert scores(saved(tmp_path, f"((('{escaped}',-1,1),),)\n")) == [{word: -1}]


@pytest.mark.parametrize(
    ("sound", "old", "new", "message"),
    [
        (KALDI, "2.5,10.5", "2.5,x", "line 8: expected the costs"),
        (KALDI, "2.5,10.5", "nan,1", "line 8: expected the costs"),
        (KALDI, "0\t1\tread", "0\tx\tread", "line 8: expected `from to"),
        (KALDI, KALDI[5:], "\n\n", "line 6: this lattice is empty"),
        (SLF, "a=-5", "a=-5,0", "line 12: a= needs a number"),
        (SLF, "S=0 E=1 W=read", "S=0 E=7 W=read", "line 12: E= must name a node"),
        (SLF, "L=2", "L=3", "line 8: it says L=3, and has 2 links"),
        (SLF, "W=read", "W=read it", "line 12: expected NAME=VALUE"),
        (SLF, "N=2", "N=3\nI=2\n", "line 7: 2 nodes could be"),
        (PLF, "-4.0,1", "-4.0,2", "line 2: .* leads to no later node"),
        (PLF, "-4.0", "x", "line 2: expected a word, its scores"),
        (PLF, "read", r"\x00", "line 2: expected a word, its scores"),
        (PLF, "read", r"\ud800", "line 2: not valid UTF-8"),
        (PLF, ",),)", ",)", "line 2: expected a lattice"),
    ],
)
def test_a_malformed_lattice_fails_its_own_line(sound, old, new, message, tmp_path):
    path = saved(tmp_path, sound + sound.replace(old, new) + sound)
    first, second, third = scores(path)
    assert first.keys() == third.keys() == {"red", "read"}
    with pytest.raises(WfstdecError, match=f"{path}, {message}"):
        raise WfstdecError(second)


def test_scales_are_refused_where_they_would_do_nothing(tmp_path):
    with pytest.raises(WfstdecError, match="one cost an arc"):
        scores(saved(tmp_path, "0 1 a 1.5\n1\n"), acoustic_scale=0.1)


def test_the_tools_read_one_lattice_of_several(run, tmp_path):
    path = saved(tmp_path, KALDI + KALDI.replace("utt1", "utt2").replace("red", "rot"))
    assert run("fst", "apply", path, "--rule", "utt2", "rot").stdout == "rot\n"
    with pytest.raises(WfstdecError, match="name one rule of utt1, utt2"):
        fsts.read_fst(path)


def test_other_tools_epsilons_are_not_printed(tmp_path):
    assert scores(saved(tmp_path, "0 1 a\n1 2 #0\n2 3 @0@\n3 4 b\n4\n")) == [{"a b": 0}]


def test_byte_level_pieces_need_no_model(tmp_path):
    assert scores(saved(tmp_path, "0 1 A\n1 2 Ġcaf\n2 3 Ã\n3 4 ©\n4\n")) == [{"A café": 0}]


@pytest.mark.parametrize(("name", "kind"), [("**Byte symbols", "byte"), ("**UTF8 symbols", "utf8")])
def test_thraxs_tables_name_bytes_or_characters(name, kind):
    table = pynini.SymbolTable(name)
    table.add_symbol("<epsilon>", 0)
    for code in range(1, 256):
        table.add_symbol(chr(code) if 32 < code < 127 else f"0x{code:02x}", code)
    sides = (pynini.accep(text, token_type=kind) for text in ("2 é", "two mén"))
    fst = pynini.cross(*sides).set_input_symbols(table).set_output_symbols(table)
    assert Decoder(fst).decode(None)[0].text == "two mén"
    assert Decoder("rewrite").decode(["2 é"], rewrite=[fst])[0].text == "two mén"


def test_a_string_file_reads_as_pynini_reads_it(run, refused, tmp_path):
    content = "# units\nkg\tkilogram # one\n\nkg\tkilos\t1.5\nsame\n\\#1\t\\[first[32]\\]\nx\t\n"
    expected = pynini.string_file(str(saved(tmp_path, content, "clean")))
    path = saved(tmp_path, "\ufeff" + content.replace("\n", "\r\n"))
    run("fst", "build", "--table", path, "--pynini", "-o", tmp_path / "fst")

    def mappings(fst):
        return {(read, written, float(cost)) for read, written, cost in fst.paths().items()}

    assert mappings(fsts.read_fst(tmp_path / "fst")) == mappings(expected)
    for row, reason in [("a\tb\tc", "the third column"), ("[a\tb", "its brackets")]:
        arguments = "--table", saved(tmp_path, f"a\n{row}\n"), "--pynini", "-o", tmp_path / "fst"
        assert f"line 2: {reason}" in refused("fst", "build", *arguments)


@pytest.mark.parametrize(
    "row",
    [
        "a cat ||| LM=-1.5 Glue=1 ||| -2.5",
        "a cat ||| LM= -1 -0.5 Glue= 1 ||| -2.5 ||| 0=0 1=1 ||| 0-0 1-1",
        "a |0-0| cat |1-2|  ||| d: 0 LM: -1.5 w: -3 ||| -2.5",
        "a cat |0-1,wa=0-0 1-1 ,total=-1, core=(1,2)| ||| LM= -1.5 ||| -2.5",
        "a cat ||| 0-0 1-1 ||| LM= -1.5 ||| -2.5",
        "a cat ||| 0.9,0.1 1e-05,0.8 ||| WordScores= -1 -1 -0.5 ||| LM= -1.5 ||| -2.5",
        "a cat ||| WordScores= -1 -1 -0.5 ||| F0=-1 LM=-1.5 ||| -2.5",
    ],
)
def test_the_lists_of_moses_marian_and_cdec(row, tmp_path):
    path = saved(tmp_path, f"0 ||| {row}\n")
    assert scores(path, "nbest") == [{"a cat": -2.5}]
    assert scores(path, "nbest", feature="LM") == [{"a cat": -1.5}]


def test_a_listed_text_keeps_the_unicode_spaces_at_its_ends(tmp_path):
    path = saved(tmp_path, "0 ||| \u3000a\xa0 ||| LM= -1 ||| -1\n")
    assert scores(path, "nbest") == [{"\u3000a\xa0": -1}]


def test_a_feature_with_no_value_is_refused(tmp_path):
    with pytest.raises(WfstdecError, match="line 1: there is no feature LM"):
        scores(saved(tmp_path, "0 ||| a ||| LM= Glue= 1 ||| 0\n"), "nbest", feature="LM")


@pytest.mark.parametrize(
    ("middle", "is_sound"),
    [
        ("102 \n0 1,2,3_4\n\n", True),
        ("102 \n\n", False),
        ("u2 \n0 1 b 1,2,3\n1x\n\n", False),
        ("u2 \n0 1 b nan,2,3_4\n1\n\n", False),
        ("u2 \n0 1 b -Infinity,2,3_4\n1\n\n", False),
    ],
)
def test_an_odd_entry_of_kaldi_shifts_no_other(tmp_path, middle, is_sound):
    first, second, third = scores(saved(tmp_path, KALDI + middle + KALDI))
    assert first == third == {"red": -22.25, "read": -13.5}
    assert second == {"": -3} if is_sound else "lattice, line" in second


def test_each_lattice_of_htk_has_its_own_header(tmp_path):
    scaled = "lmscale=2\nN=2 L=1\nI=0\nI=1\nJ=0 S=0 E=1 W=a l=-1\n"
    found = scores(saved(tmp_path, scaled * 2 + "UTTERANCE=v\nN=1 L=0\nI=0\n" + scaled))
    assert found == [{"a": -2}, {"a": -2}, {"": 0}, {"a": -2}]

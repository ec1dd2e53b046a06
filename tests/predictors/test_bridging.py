"""The bridge through bytes: exactness, styles of text, partial characters, and its cache."""

import itertools
import math
import string

import pytest
from oracles import ByPrefix, forced_score, language, random_model, sequences, text_tokens

from wfstdec import Decoder, Vocabulary
from wfstdec.decoding.system import System
from wfstdec.options import Options
from wfstdec.predictors.bridge import spelled
from wfstdec.testing import check_predictor

RAW = Vocabulary.of_characters(sorted({*string.ascii_letters, *"Äßİ.,'\"()-& ", "ä"}))


def of_bytes(*spellings, **keys):
    names = ("</s>", *map(repr, spellings))
    return Vocabulary(names, (b"", *spellings), eos=0, **keys)


def bridge(outer, inner, width):
    system = System([random_model(outer, 0), inner], None, {}, Options())
    return system.ensemble(width).members[1].predictor


@pytest.mark.parametrize("leading_space", [True, False, None])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_wide_beam_finds_the_best_split_and_a_narrow_one_a_real_split(seed, leading_space):
    outer = of_bytes(b" ", b"a", b" b", b"ab ", b"\xc3", b"\xa4")
    inner = of_bytes(
        b" ", b"a", b"b", b"ab", b" a", b"b a", b"\xc3\xa4", leading_space=leading_space
    )
    model = random_model(inner, seed)
    wide = bridge(outer, model, 500)
    narrow = bridge(outer, model, 1)

    def splits(text):
        if not text:
            yield ()
        for token in text_tokens(inner):
            spelling = inner.spellings[token]
            if text.startswith(spelling):
                yield from ((token, *rest) for rest in splits(text[len(spelling) :]))

    for ids in list(sequences(text_tokens(outer), 3))[1 + seed :: 7]:
        if outer.spellings[ids[-1]] == b" ":  # no search ends there
            continue
        text = b" ".join(b"".join(outer.spellings[token] for token in ids).split())
        starts = {True: [b" "], False: [b""], None: [b"", b" "]}[leading_space]
        all_splits = [split for start in starts for split in splits(start + text)]
        if not text:
            all_splits.append(())
        scores = [model.total("x", split) for split in all_splits] or [-math.inf]
        assert forced_score(wide, "x", ids) == pytest.approx(max(scores), abs=1e-4)
        assert forced_score(narrow, "x", ids) in [pytest.approx(s, abs=1e-4) for s in scores]


def test_bridges_keep_the_protocol():
    outer = Vocabulary.of_pieces(["▁a", "▁", "b", "ab"], ["X"])
    for nonterminals in ([], ["Y"]):
        inner = Vocabulary.of_pieces(["▁", "a", "b", "▁ab"], nonterminals)
        check_predictor(bridge(outer, random_model(inner, 0), 2), steps=2)


def test_the_inner_model_guides_each_step():
    outer = Vocabulary.of_pieces(["▁", *string.ascii_lowercase])
    inner = Vocabulary.of_pieces(["▁qu", "artz", "▁jig"])
    wanted = language(inner, [["▁qu", "artz", "▁jig"]])
    decoder = Decoder([random_model(outer, 0), wanted], beam=2, max_length=30)
    assert decoder.decode(["x"])[0].text == "quartz jig"


@pytest.mark.parametrize("weight", [0, -0.5, 0.01, 30])
def test_the_inner_split_does_not_depend_on_the_weight(weight):
    models = [random_model(RAW, 0), random_model(Vocabulary.of_pieces(["▁", "a", "aa", "▁a"]), 1)]

    def scored(inner_weight):
        decoder = Decoder(models, weights=[1, inner_weight], length_penalty=0)
        return decoder.score(["x"], ["aaaa aaa"])[0].hypotheses[0]

    usual = scored(1)
    weighted = scored(weight)
    first, second = weighted.predictors.values()
    assert second.tokens == usual.predictors["byprefix2"].tokens
    assert weighted.score == pytest.approx(first.score + weight * second.score, rel=1e-4)


def test_output_is_valid_utf8_on_one_line_and_distinct_as_text():
    vocabulary = of_bytes(b"\n", b"a", b"aa", b"\xc3", b"\xa4", b"\xe0", b"\x80", b"\xa4a")
    decoder = Decoder([random_model(vocabulary, 0)], beam=500, nbest=500, max_length=4, stop="safe")

    texts = [hypothesis.text for hypothesis in decoder.decode(["x"])[0].hypotheses]

    expected = set()
    for ids in sequences(text_tokens(vocabulary)[1:], 3):
        spelled = b"".join(vocabulary.spellings[token] for token in ids)
        if spelled.decode(errors="ignore").encode() == spelled:
            expected.add(spelled.decode())
    assert sorted(texts) == sorted(expected)


def writing(text, vocabulary=RAW):
    """Returns a predictor that allows only this text."""
    return language(vocabulary, [list(text)])


STYLED = [
    ("lowercase", "Ärger in Koln", "ärger in koln"),
    ("tokenised", "I don't (Bob's).", "I do n't ( Bob 's ) ."),
    ("lowercase+tokenised", 'A "B-C", D', "a &quot; b @-@ c &quot; , d"),
]


@pytest.mark.parametrize(("style", "raw", "styled"), STYLED)
@pytest.mark.parametrize("external", ["byprefix", "byprefix2"])
@pytest.mark.slow
def test_a_model_of_styled_text_joins_a_raw_one(style, raw, styled, external):
    styled_vocabulary = Vocabulary.of_characters(sorted(set(styled)))
    models = [writing(raw), writing(styled, styled_vocabulary)]
    options = {"external": external, "max_length": 50}

    (unaided,) = Decoder(models, **options).decode(["x"])
    settings = {"byprefix2": {"transducer": style}}
    (result,) = Decoder(models, settings=settings, **options).decode(["x"])

    assert unaided.error
    assert result.text == (raw if external == "byprefix" else styled)
    assert ["".join(p.tokens) for p in result.hypotheses[0].predictors.values()] == [raw, styled]


def test_a_style_changes_nothing_else():
    settings = {"byprefix2": {"transducer": "lowercase+tokenised"}}
    for raw, styled in [("ab", "a b"), ("a b", "ab"), ("A", "A"), ("a.", "a ,")]:
        assert Decoder([writing(raw), writing(styled)], settings=settings).decode(["x"])[0].error


def test_a_known_mismatch_is_warned_of_until_it_is_declared(caplog):
    words = ["".join(pair) for pair in itertools.product("abcde", repeat=2)]
    lower = random_model(Vocabulary.of_pieces(["▁.", *words, "."]), 0)
    cased = random_model(Vocabulary.of_pieces([".", *words, "▁The"]), 0)

    Decoder([cased, lower], settings={"byprefix2": {"transducer": "none"}})
    assert not caplog.text
    Decoder([cased, lower])
    assert "--set byprefix2.transducer=lowercase+tokenised" in caplog.text


def test_the_bridge_is_cached_on_disk_and_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("WFSTDEC_CACHE", str(tmp_path))
    inner = Vocabulary.of_pieces(["▁", "a", "b"])
    models = [writing("ab"), ByPrefix(inner, lambda text, prefix: [-1.0] * 5)]

    def decode():
        spelled._spelling_table.cache_clear()
        return Decoder(models).decode(["x"])

    first = decode()
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    inode = path.stat().st_ino
    assert decode() == first
    assert path.stat().st_ino == inode
    for damaged in (whole[:50], whole[:-1] + bytes([whole[-1] ^ 1])):
        path.write_bytes(damaged)
        assert decode() == first
        assert path.read_bytes() == whole

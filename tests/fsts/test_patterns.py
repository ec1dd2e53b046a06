"""Patterns against `re`, and against `regex` where they name Unicode properties."""

import itertools
import random
import re

import pynini
import pytest
import regex

from wfstdec import Decoder, WfstdecError, fsts
from wfstdec.fsts.build import patterns

# With the letters whose cases are irregular, and white space that is not the space.
CHARACTERS = "aAk\u212as\u017fi\u0130\u0131σςΣßẞé1٣_ \xa0-語"
ATOMS = [
    *map(re.escape, CHARACTERS),
    *[".", r"\w", r"\W", r"\d", r"\D", r"\s", r"\S", r"[\s\S]", r"[^\W\d]", "[a-z]", "[^a-zσ]"],
    *["[ß-é]", "[^k]", r"[k\d]"],
]
ANCHORS = ["^", "$", r"\A", r"\Z", r"\b", r"\B"]
REPEATS = ["?", "*", "+", "{2}", "{0,2}", "+?"]


def random_pattern(rng, depth=3):
    kind = rng.randrange(7) if depth else 0
    if kind == 0:
        return rng.choice(ATOMS if rng.random() < 0.75 else ANCHORS)
    first, second = (random_pattern(rng, depth - 1) for _ in range(2))
    if kind == 1:
        return f"(?:{first}|{second})"
    if kind == 2:
        return f"(?:{first}){rng.choice(REPEATS)}"
    if kind == 3:
        return f"(?{rng.choice(['i', 'a', 'u', 'ai', '-i'])}:{first})"
    return first + second


def accepted(expression, texts):
    lattice = fsts.word_list(texts).arcsort("olabel")
    return set(pynini.compose(lattice, fsts.pattern(expression)).paths().ostrings())


def short_texts(rng):
    pairs = map("".join, itertools.product(CHARACTERS, repeat=2))
    longer = ("".join(rng.choices(CHARACTERS, k=rng.randint(3, 5))) for _ in range(300))
    return {"", *CHARACTERS, *pairs, *longer}


@pytest.mark.parametrize("determinises", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_random_patterns_match_as_in_re(seed, determinises, monkeypatch):
    if not determinises:
        monkeypatch.setattr(patterns, "_MAX_WORK", 0)
    rng = random.Random(f"{seed} {determinises}")
    texts = short_texts(rng)
    matching = 0
    for _ in range(15):
        expression = rng.choice(["", "", "(?i)", "(?a)"]) + random_pattern(rng)
        expected = {text for text in texts if re.fullmatch(expression, text)}
        assert accepted(expression, texts) == expected, expression
        matching += bool(expected)
    assert matching > 5


@pytest.mark.parametrize(
    ("expression", "matched", "unmatched"),
    [
        ("(?i)ΟΔΟΣ", "οδος", "οδο"),
        ("(?i)istanbul", "İstanbul", "stanbul"),
        ("(?i)straße", "STRAẞE", "STRASSE"),
        (r"a[\s\S]b", "a\xa0b", "ab"),
        (r"a(?a:\b).", "aé", "ab"),
        (".*(^| )cat( |$).*", "cat or dog", "cats"),
        (r"a\B.", "ab", "a-"),
        (r"\w{1,100}( \w{1,100})* \.", "süße Träume .", f"{'a' * 101} ."),
    ],
)
def test_a_pattern_lets_through_what_re_matches(expression, matched, unmatched):
    assert re.fullmatch(expression, matched) and not re.fullmatch(expression, unmatched)
    decoder = Decoder(["nbest", f"regex:{expression}"], nbest=2)
    (result,) = decoder.decode(None, nbest=[[unmatched, matched]])
    assert [each.text for each in result.hypotheses] == [matched]


@pytest.mark.parametrize(
    "expression",
    [r"[^\p{Han}]+", r"\p{Lu}\p{Ll}?", r"\P{L}\pN", r"[\p{Greek}\d-]+", r"\\p|\p{Script=Latin}"],
)
def test_unicode_properties_match_as_in_regex(expression):
    texts = short_texts(random.Random(0)) | {r"\p"}
    expected = {text for text in texts if regex.fullmatch(expression, text)}
    assert accepted(expression, texts) == expected != set()


@pytest.mark.parametrize("flags", ["(?i)", "(?a)"])
@pytest.mark.parametrize(
    "expression",
    [r"\P{Lu}", r"\p{Lu}", r"\p{L}", r"[^\p{Ll}1]", r"[\P{L}é]", r"[^\p{Han}]", r"(?u-i:\p{Lu})"],
)
def test_flags_apply_to_a_property_as_in_regex(flags, expression):
    texts = set(CHARACTERS)
    expected = {text for text in texts if regex.fullmatch(flags + expression, text)}
    assert accepted(flags + expression, texts) == expected != set()


@pytest.mark.parametrize(
    "expression", ["(?x) a # \\p{Nothing}\n }", "(?x) # \\p{\n a}", r"(?#\p{Nothing} \p{)a}"]
)
def test_a_property_in_a_comment_is_ignored(expression):
    assert accepted(expression, {"", "a", "a}"}) == {"a}"}


@pytest.mark.parametrize("expression", [r"\p", r"\p{L", r"\pA", r"\p{L|.}"])
def test_a_malformed_property_is_refused(expression):
    with pytest.raises(WfstdecError, match=r"bad escape \\p"):
        fsts.pattern(expression)


def test_a_long_list_of_words_between_boundaries_fits():
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghij", k=6)) for _ in range(1000)]
    texts = {f"é {words[7]}.", f"é{words[7]}", words[0]}
    assert accepted(rf".*\b({'|'.join(words)})\b.*", texts) == texts - {f"é{words[7]}"}

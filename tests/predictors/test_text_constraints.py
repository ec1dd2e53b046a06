"""`terms`, `glossary`, `ban`, `regex`, `prefix` and `copy`."""

import itertools
import random
import re
from collections import Counter

import pytest
from oracles import liking, random_model, sequences, text_tokens

from wfstdec import Decoder, Vocabulary, WfstdecError
from wfstdec.fsts.runtime.automata.markup import Copy
from wfstdec.fsts.runtime.automata.phrases import Ban, Prefix, Term
from wfstdec.fsts.runtime.byte_table import ByteTable
from wfstdec.text.markup import MARKUP
from wfstdec.text.vocabulary import BYTES

PIECES = Vocabulary.of_pieces(["▁", "a", "b", "c", ",", "▁a", "▁b", "ab", "▁ab", "b,"])
STORY = "the cat sat on the mat ."
WORDS = [*dict.fromkeys(STORY.split()), "dog", "dogs", "rug", "red"]
LETTERS = "abcdefghijklmnopqrstuvwxyz"
READER = Vocabulary.of_pieces(["▁", *LETTERS, *(f"▁{word}" for word in WORDS), *"/>.+|[]1"])
TEXTS = [
    "".join(letters).strip()
    for size in range(6)
    for letters in itertools.product("aé, 語", repeat=size)
    if "  " not in "".join(letters)
]


def holds(text, term):
    return bool(re.search(rf"(?<!\w){re.escape(term)}(?!\w)", text))


def texts(decoder, lines=None, **given):
    lines = lines or ["x"] * len(next(iter(given.values())))
    return [result.text for result in decoder.decode(lines, **given)]


@pytest.mark.parametrize(
    "phrases", [["a"], ["é", "aé"], ["a a", "a"], ["a é a", "é"], ["語"], ["a,"], [",a"]]
)
def test_the_automata_agree_with_regular_expressions(phrases):
    """Here `a` and `é` join, and `語` is of a script with no spaces."""

    def expression(phrase, needs_gap):
        before = "(?<![aé])" if phrase[0] in needs_gap else ""
        after = "(?![aé])" if phrase[-1] in needs_gap else ""
        return before + phrase + after

    term = Term(phrases)
    ban = Ban(phrases)
    prefix = Prefix(phrases[0], whole_words=True)
    for text in TEXTS:
        assert (term.score(text) == 0) == any(
            re.search(expression(p, "aé,"), text) for p in phrases
        )
        assert (ban.score(text) < 0) == any(re.search(expression(p, "aé"), text) for p in phrases)
        assert (prefix.score(text) == 0) == bool(re.match(expression(phrases[0], "aé"), text))


@pytest.mark.parametrize(
    ("given", "allows"),
    [
        (
            {"terms": [["ab", ["c", "b a"]]]},
            lambda t: holds(t, "ab") and (holds(t, "c") or holds(t, "b a")),
        ),
        ({"terms": [["a", "a"]]}, lambda text: len(re.findall(r"\ba\b", text)) > 1),
        ({"ban": [["ab", "a", "c"]]}, lambda text: not re.search(r"\b(ab|a|c)\b", text)),
        ({"regex": ["[ab]+, .+"]}, re.compile("[ab]+, .+").fullmatch),
        ({"prefix": ["ab"], "ban": [["c"]]}, lambda t: re.match(r"ab\b", t) and not holds(t, "c")),
    ],
)
def test_a_wide_beam_finds_the_best_output_that_is_allowed(given, allows):
    def is_legal(ids):
        spelled = b"".join(PIECES.spellings[token] for token in ids)
        return b"  " not in spelled and not spelled.endswith(b" ")

    legal = list(filter(is_legal, sequences(text_tokens(PIECES), 3)))
    for seed in range(2):
        model = random_model(PIECES, seed)
        best = max(model.total("x", ids) for ids in legal if allows(PIECES.text(ids)))
        decoder = Decoder(model, beam=1200, max_length=4, length_penalty=0, stop="safe", nbest=50)
        (result,) = decoder.decode(["x"], **given)
        assert result.hypotheses[0].score == pytest.approx(best, abs=1e-4)
        assert all(allows(hypothesis.text) for hypothesis in result.hypotheses)


@pytest.mark.parametrize("beam", [1, 2, 4])
def test_every_output_holds_its_terms_however_the_model_dislikes_them(beam):
    generator = random.Random(beam)
    pool = ["dog", "red rug", "[1]", "c++", "a|b", "{é}", "…", "３", "猫"]
    terms = [generator.sample(pool, count) for count in (1, 2, 3, 5, 9)]
    for model in (random_model(READER, 0), liking(READER, STORY)):
        results = Decoder(model, beam=beam, nbest=beam).decode(["x"] * 5, terms=terms)
        for result, line_terms in zip(results, terms, strict=True):
            assert result.error is None
            for hypothesis, term in itertools.product(result.hypotheses, line_terms):
                assert holds(hypothesis.text.replace("猫", " 猫 "), term)


def test_a_term_goes_where_the_model_minds_it_least_and_not_at_the_end():
    base = liking(READER, STORY, dislike=-9)

    def scores(source, prefix):
        row = list(base.function(source, prefix))
        if READER.text(prefix).endswith("on the"):
            row[READER.ids["▁red"]] = -5
        return row

    decoder = Decoder(type(base)(READER, scores))
    assert texts(decoder, terms=[[["red", "dogs"]]]) == ["the cat sat on the red mat ."]


@pytest.mark.slow
def test_constraints_that_already_hold_change_nothing(toy_model, toy_lines):
    decoder = Decoder(toy_model("plain"))
    free = texts(decoder, toy_lines)
    nothing = {"terms": [[]] * 8, "ban": [["zebra"]] * 8, "regex": [".*"] * 8, "prefix": [None] * 8}
    assert texts(decoder, toy_lines, **nothing) == free


def test_ten_terms_build_few_states(monkeypatch):
    """One automaton for them all would need a state for each subset of the terms."""
    terms = [f"{letter}{letter}q" for letter in LETTERS[:10]]
    sizes, build = [], ByteTable.__init__

    def counting(table, *parts, **named):
        build(table, *parts, **named)
        sizes.append(len(table.targets))

    monkeypatch.setattr(ByteTable, "__init__", counting)
    (result,) = Decoder(liking(READER, STORY)).decode(["x"], terms=[terms])
    assert all(holds(result.text, term) for term in terms)
    assert len(sizes) >= len(terms)
    assert sum(sizes) < 2**9


@pytest.mark.parametrize(
    "system", [("derivation", "plain"), ("plain", "derivation"), ("plain", 35)]
)
@pytest.mark.slow
def test_constraints_join_nested_ensembles_and_do_not_depend_on_the_batch(
    system, toy_model, toy_lines
):
    second = toy_model("plain", 35) if system[1] == 35 else toy_model(system[1])
    predictors = [toy_model(system[0]), second, "wc"]
    if "derivation" in system:
        predictors.append("wellformed")
    given = {"terms": [["fish"], ["{Q}"], [], ["old horse", "Zoë"]], "ban": [["the"]] * 4}
    together, alone = (
        Decoder(predictors, batch_size=size).decode(toy_lines[:4], **given) for size in (64, 1)
    )
    for result, single, terms in zip(together, alone, given["terms"], strict=True):
        assert all(holds(result.text, term) for term in terms) and not holds(result.text, "the")
        assert result.text == single.text
        assert result.hypotheses[0].score == pytest.approx(single.hypotheses[0].score, abs=1e-3)


def test_text_that_the_model_cannot_spell_is_printed_and_scored_as_unknown():
    for vocabulary, unknown in ((PIECES, 2), (Vocabulary.of_words(["a", "b"]), 1)):
        model = random_model(vocabulary, 0)
        (result,) = Decoder(model).decode(["x"], forced=["a {} b"])
        report = result.hypotheses[0].predictors["byprefix"]
        assert (result.text, report.tokens.count("<unk>")) == ("a {} b", unknown)
        assert report.score == pytest.approx(
            model.total("x", [vocabulary.ids[t] for t in report.tokens])
        )


def test_a_model_that_loves_its_unknown_token_does_not_scatter_stand_ins():
    base = liking(READER, STORY)
    model = type(base)(READER, lambda *key: [-0.01, *base.function(*key)[1:]])
    with_term, with_class = (
        Decoder(model).decode(["x"], **given)[0].text
        for given in ({"terms": [["~"]]}, {"regex": [r"[\w .]+"]})
    )
    assert (with_term.count("~"), with_class) == (1, STORY)


def test_a_banned_word_returns_in_no_split_or_place_but_a_longer_word_may():
    outputs = ["ab", "ab c", "c ab", "c ab, c", "Ab c", "abc", "cab"]
    models = random_model(BYTES, 0), random_model(PIECES, 0)
    for model in models:
        (result,) = Decoder(model, beam=30, nbest=30).decode(["x"], ban=[["ab"]], nbest=[outputs])
        assert {hypothesis.text for hypothesis in result.hypotheses} == {"abc", "cab"}
    exact = Decoder([models[0], "ban"], settings={"ban": {"case": "exact"}})
    assert texts(exact, ban=[["ab"]], forced=["Ab c"]) == ["Ab c"]


def test_a_prefix_binds_at_the_start_and_may_end_inside_a_word_if_asked():
    model = liking(READER, STORY)
    assert texts(Decoder(model), prefix=["dogs , ", ""]) == [f"dogs , {STORY}", STORY]
    partial = Decoder([model, "prefix"], settings={"prefix": {"whole_words": False}})
    assert texts(partial, prefix=["the ca"]) == [STORY]
    assert texts(Decoder(model), prefix=["the ca"])[0].startswith("the ca ")


def test_constraints_that_cannot_be_met_fail_their_line_alone():
    decoder = Decoder(liking(READER, STORY))
    good, bad, blank = decoder.decode(
        ["x", "x", ""], terms=[["cat"], ["dog"], ["cat"]], ban=[["dog"]] * 3
    )
    assert (good.text, bad.hypotheses) == (STORY, [])
    assert "terms, ban" in bad.error and "the source is blank" in blank.error


@pytest.mark.parametrize(
    ("source", "terms"),
    [
        ("New York is big", ["rug"]),
        ("York, york and New  Yorker", ["red"]),
        ("A CAT, a cat; cats", ["dog"]),
        ("その猫が", ["dogs"]),
        ("us and them", []),
    ],
)
def test_a_glossary_takes_the_longest_whole_match_once(source, terms):
    glossary = {"New York": "rug", "York": "red", "cat": "dog", "猫": ["dogs"], "US": "red"}
    (text,) = texts(Decoder(liking(READER, STORY)), [source], glossary=[glossary])
    assert sorted(text.split()) == sorted([*STORY.split(), *terms])


@pytest.mark.parametrize(
    "content",
    [
        "cat\tdog\nbig, old\tred rug\n",
        '\ufeffSource,Target\r\ncat,dog\r\n\r\n"big, old",red rug\r\n,\r\n',
        "My glossary;;\n\nNote;TARGET;source\npet; dog ;cat\n;red rug;big, old\n",
        "sep=;\nen;de\ncat;dog|dog\nbig, old;red rug",
        'cat\tdog\n5" disk\tx\n"odd\ty\nbig, old\tred rug\ta note\n',
    ],
)
def test_a_glossary_reads_as_spreadsheets_save_it(content, tmp_path):
    path = tmp_path / "glossary.csv"
    path.write_bytes(content.encode())
    decoder = Decoder([liking(READER, STORY), f"glossary:{path}"])
    with_terms, untouched = texts(decoder, ["a big, old cat", "source en Note"])
    assert holds(with_terms, "dog") and holds(with_terms, "red rug") and untouched == STORY


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\tb\nc\n", "line 2: expected a source and a target"),
        (b"a,b\nc,d,e\n", "line 2: more cells"),
        ("a\tb\n".encode("utf-16"), "line 1: not valid UTF-8"),
        (b"\n", "no entries"),
    ],
)
def test_a_bad_glossary_is_refused(content, message, tmp_path):
    path = tmp_path / "glossary.csv"
    path.write_bytes(content)
    with pytest.raises(WfstdecError, match=f"glossary.csv.*{message}"):
        Decoder([liking(READER, STORY), f"glossary:{path}"])


def is_nested(tags):
    stack = []
    for closes, name in re.findall(r"<(/?)([bi])>", "".join(tags)):
        if closes and stack[-1:] != [name]:
            return False
        stack = stack[:-1] if closes else [*stack, name]
    return not stack


def test_the_copy_automaton_accepts_exactly_the_nested_arrangements():
    source = ["<b>", "<i>", "%s", "</i>", "</b>"]
    automaton = Copy(source, "", whole_words=False)
    for size in (4, 5, 6):
        for tags in itertools.islice(
            itertools.product([*source, "{0}"], repeat=size), 0, None, size - 3
        ):
            expected = Counter(tags) == Counter(source) and is_nested(tags)
            assert (automaton.score("x".join(tags)) == 0) == expected


@pytest.mark.parametrize("beam", [1, 4])
@pytest.mark.parametrize("vocabulary", [READER, BYTES])
@pytest.mark.slow
def test_copy_keeps_each_placeholder_exactly_as_often(vocabulary, beam):
    lines = [
        "<b>a <i>b</i></b> <b>c</b><br/>",
        "{0} of {{n}} and {0}: %1$s",
        '<a href="x y">%d</a>',
    ]
    outputs = texts(Decoder([random_model(vocabulary, 0), "copy"], beam=beam), lines)
    for line, text in zip(lines, outputs, strict=True):
        assert Counter(MARKUP.findall(text)) == Counter(MARKUP.findall(line))
        assert is_nested(MARKUP.findall(text)) and not set(MARKUP.sub("", text)) & set("<{")


def test_copy_takes_a_pattern_or_a_list():
    decoder = Decoder([liking(READER, STORY), r"copy:\d{1,3}"])
    assert sorted(re.findall(r"\d+", texts(decoder, ["11 or 7, not 1"])[0])) == ["1", "11", "7"]
    assert holds(texts(decoder, ["11"], copy=[["Q"]])[0], "Q")


def test_files_of_terms_on_the_command_line(run, refused, toy_model, toy_lines, tmp_path):
    terms = tmp_path / "terms"
    terms.write_bytes(b"\xef\xbb\xbffish|bird\t[1]\r\n\r\na\\|b\tC++\t\r\n")
    ban = tmp_path / "ban"
    ban.write_bytes(b"the\r\n\r\n")
    predictors = "--predictors", f"{toy_model('plain')},terms:{terms},ban:{ban}"
    source = "".join(f"{line}\n" for line in toy_lines[:3])
    first, second, third = run("decode", *predictors, stdin=source).stdout.splitlines()
    assert (holds(first, "fish") or holds(first, "bird")) and holds(first, "[1]")
    assert holds(third, "a|b") and holds(third, "C++") and not holds(second, "the")
    assert run("decode", *predictors, "--range", "3:3", stdin=source).stdout == f"{third}\n"
    assert "terms has 3" in refused("decode", *predictors, stdin="x\n")
    assert "also an input" in refused("decode", *predictors, "-o", ban, stdin=source)
    assert "terms needs an argument" in refused(
        "decode", "--predictors", f"{toy_model('plain')},terms", stdin=source
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"terms": [[], []]}, "the input has 1, terms has 2"),
        ({"term": [[]]}, "term takes no data"),
        ({"prefix": "a"}, "got one string"),
    ],
)
def test_bad_data_for_lines_is_refused(given, message):
    with pytest.raises(WfstdecError, match=message):
        Decoder(random_model(PIECES, 0)).decode(["x"], **given)


@pytest.mark.parametrize("terms", [["[1]", "[11]", "[+]"], ["zzzab", "zzzcd", "zzz"]])
def test_terms_that_start_alike_are_all_written(terms):
    (text,) = texts(Decoder(liking(READER, STORY)), terms=[terms])
    assert all(holds(text, term) for term in terms)


@pytest.mark.parametrize("system", ["nmt:demo-plain", "nmt:demo-derivation,nmt:demo-plain"])
def test_an_unlikely_term_brings_no_padding(system):
    lines = ["彼女は昨日新しい本を買いました。", "私は毎朝犬と公園を散歩します。"] * 2
    free, _, *bound = texts(Decoder(system), lines, terms=[None, None, ["[1]"], ["[1]", "C++"]])
    assert all("[1]" in text and len(text.split()) <= len(free.split()) + 8 for text in bound)


def test_a_compiled_pattern_keeps_its_flags():
    patterns = [re.compile(r"\w+", re.ASCII), re.compile("A B", re.IGNORECASE)]
    assert texts(Decoder("forced"), forced=["é", "a b"], regex=patterns) == ["", "a b"]


def test_copy_makes_up_no_markup_on_a_line_that_has_none():
    assert texts(Decoder("forced,copy"), ["x", "x < y"], forced=["a <b>", "a < b"]) == ["", "a < b"]


@pytest.mark.parametrize("separator", ["\n", "\r\n", "\r", "\t", "|"])
def test_a_ban_list_may_have_any_separator(separator, tmp_path):
    path = tmp_path / "ban"
    path.write_bytes(f"dog{separator}book".encode())
    decoder = Decoder(f"forced,ban:{path}")
    assert texts(decoder, forced=["a dog", "a book", "a cat"]) == ["", "", "a cat"]


def test_a_ban_list_with_commas_gets_a_warning(tmp_path, caplog):
    path = tmp_path / "ban"
    path.write_text("dog, book")
    Decoder(f"forced,ban:{path}")
    assert "not a separator" in caplog.text

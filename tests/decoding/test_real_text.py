"""Nothing of a source vanishes: its sentences, its characters and its messages."""

import pytest

from wfstdec import Decoder, WfstdecError
from wfstdec.text.markup import find_markup
from wfstdec.text.sentences import join_sentences, split_sentences

SENTENCES = ["彼は医者です。", "私は犬が好きです。", "今日は雨です。"]
LINE = "".join(SENTENCES)


@pytest.fixture(scope="module")
def splitting():
    return Decoder("nmt:demo-plain", split_sentences="ja", nbest=3)


def test_a_line_is_its_sentences_translations(splitting):
    alone = Decoder("nmt:demo-plain").decode(SENTENCES)
    results = splitting.decode([SENTENCES[1], "", LINE])
    assert [r.text for r in results] == [alone[1].text, "", " ".join(r.text for r in alone)]
    assert [result.id for result in results] == [0, 1, 2]
    scores = [hypothesis.score for hypothesis in results[2].hypotheses]
    assert scores[0] == pytest.approx(sum(r.hypotheses[0].score for r in alone), abs=1e-4)
    assert len(scores) == 3 and scores == sorted(scores, reverse=True)


def test_each_sentence_has_its_own_terms(splitting):
    glossary = {"医者": "teacher", "犬": "cats"}
    for given in ({"glossary": [glossary]}, {"terms": [["cats", "teacher", "today"]]}):
        first, second, third = splitting.decode([LINE], **given)[0].text.split(" . ")
        assert "teacher" in first and "cats" in second and "today" in third
        assert "cats" not in first + third and "teacher" not in second + third


def test_a_prefix_starts_only_the_line_and_a_pattern_is_refused(splitting):
    prefixed, listed = splitting.decode([LINE] * 2, prefix=["she", None], regex=[None, "he .*"])
    assert prefixed.text.startswith("she ") and prefixed.text.count("she ") == 1
    assert "regex describes the whole line" in listed.error


def test_without_the_option_there_is_one_warning(caplog):
    decoder = Decoder("nmt:demo-plain")
    decoder.decode(SENTENCES)
    assert not caplog.records
    decoder.decode([SENTENCES[0], LINE, LINE])
    decoder.decode([LINE])
    (record,) = caplog.records
    assert "line 2 has several sentences" in record.message


@pytest.mark.parametrize(
    ("options", "message"),
    [({"split_sentences": "nolang"}, "not a language"), ({"lattice": True}, "one search")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(WfstdecError, match=message):
        Decoder("nmt:demo-plain", **{"split_sentences": "ja"} | options)


@pytest.mark.parametrize(
    ("line", "sentences"),
    [
        ("Dr. Smith came. He left!", ["Dr. Smith came.", "He left!"]),
        ("<b>Stop.</b> <i>Go on.</i>", ["<b>Stop.</b>", "<i>Go on.</i>"]),
        ("<p>Stop it. Go <b>on</b>.</p> Now.", ["Stop it.", "Go <b>on</b>.", "Now."]),
        ("Do <b>stop. Go</b> on. Now.", ["Do <b>stop. Go</b> on.", "Now."]),
        ('See <a title="One. Two">it</a>. Now.', ['See <a title="One. Two">it</a>.', "Now."]),
        ("Hello. {n, select, other {Yes. No.}}", ["Hello.", "{n, select, other {Yes. No.}}"]),
    ],
)
def test_splitting_keeps_markup_whole(line, sentences):
    split = split_sentences(line, "en")
    assert split.sentences == sentences
    assert join_sentences(*split) == line


def test_a_space_between_sentences_depends_on_the_output():
    assert join_sentences(SENTENCES, ["", " ", " ", ""]) == LINE


def test_unknown_characters_are_named_once(caplog):
    decoder = Decoder("nmt:demo-plain")
    decoder.decode([SENTENCES[0], "犬が好きです🐶"])
    decoder.decode(["🐶です"])
    (record,) = caplog.records
    assert "nmt cannot read '🐶', first in line 2" in record.message


def test_unknown_text_is_copied_whole(caplog):
    decoder = Decoder("nmt:demo-plain,copy", settings={"copy": {"unknown": True}})
    lines = [
        "私は犬が好きです。👍🏽",
        "私はŽižkovが好きです。",
        "私は👩‍💻が好きです。",
        SENTENCES[1],
    ]
    edge, word, emoji, plain = (result.text for result in decoder.decode(lines))
    assert edge == f"{plain} 👍🏽"
    assert "Žižkov" in word.split() and "👩‍💻" in emoji.split()
    assert not caplog.records


def test_a_run_of_unknown_characters_stays_together():
    decoder = Decoder("nmt:demo-plain,copy", settings={"copy": {"unknown": True}})
    assert "鑫淼焱" in decoder.decode(["私は鑫淼焱が好きです。"])[0].text


def test_a_symbol_at_the_edge_obeys_the_other_constraints():
    decoder = Decoder("nmt:demo-plain,copy", settings={"copy": {"unknown": True}})
    line = ["私は犬が好きです。🎉"]
    assert "contradict" in decoder.decode(line, ban=[["🎉"]])[0].error
    assert decoder.decode(line, terms=[["🎉"]])[0].text.count("🎉") == 1


def test_the_draws_of_a_lines_sentences_are_independent():
    decoder = Decoder("nmt:demo-plain", search="sample", nbest=40, split_sentences="ja")
    (result,) = decoder.replace(temperature=1.5).decode(["私は犬が好きです。" * 2])
    outputs = [hypothesis.text.split(" ") for hypothesis in result.hypotheses]
    equal_halves = sum(words[: len(words) // 2] == words[len(words) // 2 :] for words in outputs)
    assert equal_halves < 30


def test_none_gives_an_option_its_default():
    sampler = Decoder("nmt:demo-plain", search="sample", temperature=2.0)
    (result,) = sampler.replace(search=None, temperature=None).decode(SENTENCES[:1])
    assert result == Decoder("nmt:demo-plain").decode(SENTENCES[:1])[0]


MESSAGE = "{n, plural, =0 {No files} one {# <b>file</b> of {who}} other {# files}} left"


def allows(source, text):
    return Decoder("forced,copy").decode([source], forced=[text])[0].error is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Noch {n, plural, =0 {keine} one {von {who} # <b>Datei</b>} other {# Dateien}}", True),
        ("{n, Plural, =0 {keine} one {# <b>Datei</b> von {who}} other {# Dateien}}", False),
        ("{n, plural, =0 {keine} one {# <b>Datei</b>} other {# Dateien von {who}}}", False),
        ("{n, plural, =0 {keine} one {# <b>Datei</b> {who}} other {Dateien}}", False),
        ("{n, plural, =0 {} one {# <b>Datei</b> von {who}} other {# Dateien}}", False),
        ("{n, plural, =0 {keine} one {# </b>Datei<b> von {who}} other {# Dateien}}", False),
        ("{n, plural, =0 {keine} one {# <b>Datei</b> von {who}} other {# Dateien}", False),
        ("{n, plural, =0 {ke}ne} one {# <b>Datei</b> von {who}} other {# Dateien}}", False),
    ],
)
def test_a_message_keeps_its_syntax(text, expected):
    assert allows(MESSAGE, text) == expected


def test_nested_messages():
    source = "<i>{g, select, f {{n, plural, one {her cat} other {her cats}}} other {theirs}}</i>"
    assert allows(source, source.replace("her cat", "ihre Katze").replace("theirs", "deren"))
    assert not allows(source, source.replace("}}</i>", "</i>}}"))


def placeholder_texts(text):
    placeholders, _ = find_markup(text)
    return [placeholder.text for placeholder in placeholders]


def test_a_model_writes_a_whole_message():
    source = "{n, plural, one {犬} other {# 犬}}が好きです。"
    (result,) = Decoder("nmt:demo-plain,copy").decode([source])
    assert placeholder_texts(result.text) == placeholder_texts(source)
    assert len(placeholder_texts(source)) == 4


@pytest.mark.parametrize(
    ("text", "placeholders"),
    [
        ("50%discount, 100% sure, 5%ig", []),
        (
            "%d%% of %1$s, %-5.2f, %zu, %c, %lld, %dx",
            ["%d", "%%", "%1$s", "%-5.2f", "%zu", "%c", "%lld", "%d"],
        ),
        ("{d, date, short} ${a} {{b}}", ["{d, date, short}", "${a}", "{{b}}"]),
    ],
)
def test_placeholders(text, placeholders):
    assert placeholder_texts(text) == placeholders


def test_utf16_input_is_refused_at_its_mark(refused):
    message = refused("decode", "--predictors", "nmt:demo-plain", stdin=LINE.encode("utf-16"))
    assert "UTF-16" in message

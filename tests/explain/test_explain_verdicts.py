"""A verdict names what kept the reference from being the output."""

import math

import pytest
import torch
from explaining import GARDEN_PATH, OUTPUT, PLAIN, SOURCE, SYNTAX, Listed, decoder_of

from wfstdec import Decoder
from wfstdec.explain.page import explain
from wfstdec.explain.recording import record
from wfstdec.explain.reference import follow
from wfstdec.explain.verdict import judge


def verdict_of(reference, table=GARDEN_PATH, others=(), **options):
    decoder = Decoder([Listed(table), *others], **{"length_penalty": 0, "beam": 1} | options)
    return explain(decoder, "x", reference=reference).verdict


def test_a_search_error_gives_the_step_and_the_margin():
    verdict = verdict_of("b")
    assert (verdict.kind, verdict.fall.step, verdict.fall.cause) == ("search", 1, "pruned")
    assert verdict.fall.margin == pytest.approx(math.log(0.5 / 0.4), abs=1e-5)
    assert f"{math.log(0.4 / (0.5 * 0.4)):.3f} more" in verdict.summary
    assert verdict_of("b", beam=2).kind == "match"


def test_a_model_error_is_told_wherever_the_reference_got_to():
    lost, kept = verdict_of("a c", beam=2), verdict_of("a a", beam=2)
    assert (lost.kind, lost.fall.step) == ("model", 2)
    assert (kept.kind, kept.fall) == ("model", None)
    assert "finished in place 2" in kept.details[0]


def test_a_search_that_stops_too_soon_is_a_search_error():
    table = {"": {"</s>": 0.6, "a": 0.4}, "a": {"b": 1}, "a b": {"c": 1}}
    verdict = verdict_of("a b c", table, length_penalty=1)
    assert (verdict.kind, verdict.fall.cause) == ("search", "stopped")
    assert verdict_of("a b c", table, length_penalty=1, stop="safe").kind == "match"


@pytest.mark.parametrize(
    ("reference", "table", "options", "reason"),
    [
        ("b", GARDEN_PATH, {"min_length": 2}, "--min-length 2"),
        ("a b", {"": {"a": 1}, "a": {"b": 1}}, {"max_length": 2}, "--max-length"),
        ("zebra", {"": {"<unk>": 0.9, "a": 0.1}}, {}, "cannot spell"),
    ],
)
def test_what_no_beam_could_output_is_no_search_error(reference, table, options, reason):
    verdict = verdict_of(reference, table, **options)
    assert verdict.kind == "unreachable"
    assert reason in verdict.details[-1]


def test_a_constraint_that_forbids_the_reference_is_named():
    verdict = verdict_of("a c", others=["regex:a [ab]"])
    assert (verdict.kind, verdict.fall.step, verdict.fall.cause) == ("unscored", 2, "forbidden")
    assert "regex" in verdict.summary


def test_a_reference_is_followed_through_stand_ins():
    table = {"": {"a": 1}, "a": {"b": 0.6, "<unk>": 0.4}}
    verdict = verdict_of("a é", table, ["regex:a (é|b)"], beam=4)
    assert (verdict.kind, verdict.fall) == ("model", None)
    assert verdict_of("a éé b ö", table, ["regex:a (éé b ö|b)"], beam=4).kind == "model"
    # With a wildcard, the pattern cannot list its words, and so none has a stand-in.
    assert verdict_of("a éé b ö", table, ["regex:a (éé b .|b)"], beam=4).kind == "unreachable"


def test_with_syntax_outside_another_tree_is_not_the_reference():
    decoder = decoder_of(f"{SYNTAX},{PLAIN},wellformed,wc")
    tree = "(ROOT (S (NP (NN he)) (VP (VBZ is) (NP (DT a) (NN doctor))) (. .)))"
    with torch.inference_mode():
        search = record(decoder, SOURCE)
        as_tree = judge(search, follow(search, tree, "ptb"))
        as_text = judge(search, follow(search, OUTPUT, "plain"))
    assert (as_tree.kind, as_text.kind) == ("model", "match")
    assert "another tree" in as_tree.details[1]


@pytest.mark.parametrize(
    ("kind", "data", "reference", "reason"),
    [
        ("ban", "a", "a c", "ban forbids “a”, which it holds"),
        ("ban", "c\nb a\nb b", "b a c", "ban forbids “b a”, “c”, which it holds"),
        ("terms", "a\tc", "a b", "terms asks for the term “c”, which it lacks."),
        ("terms", "b|c", "a", "the term “b | c”"),
        ("terms", "b\tc", "a", "“b”, which it lacks; terms asks for the term “c”"),
        ("terms", "a\ta", "a", "the term “a” 2 times"),
        ("glossary", "x\tc", "a", "glossary asks for the term “c”"),
        ("prefix", "b", "a", "prefix asks it to start with “b”"),
        ("forced", "a b", "a c", "forced allows no text that starts “a c”"),
        ("forced", "a b", "a", "forced does not let it end"),
    ],
)
def test_the_text_that_a_constraint_refuses_is_named(kind, data, reference, reason, tmp_path):
    (tmp_path / "data").write_text(data + "\n")
    verdict = verdict_of(reference, others=[f"{kind}:{tmp_path / 'data'}"])
    assert verdict.kind == "unscored"
    assert reason in verdict.summary


def test_a_missing_placeholder_is_named():
    verdict = explain(Decoder([Listed(GARDEN_PATH), "copy"]), "x <b>", reference="a").verdict
    assert "copy asks for “<b>”, which it lacks" in verdict.summary


def test_the_word_after_a_banned_one_is_not_blamed(tmp_path):
    (tmp_path / "ban").write_text("book\n")
    decoder = Decoder(f"{PLAIN},ban:{tmp_path / 'ban'}")
    reference = "she bought a new book yesterday ."
    page = explain(
        decoder, "彼女は昨日新しい本を買いました。", reference=reference, attention=False
    )
    assert page.verdict.fall.cause == "forbidden"
    assert "“book”" in page.verdict.summary
    assert "yesterday" not in " ".join([page.verdict.summary, *page.verdict.details])


@pytest.mark.parametrize("predictors", [PLAIN, f"{SYNTAX},{PLAIN},wellformed,wc"])
def test_a_capital_that_the_model_lacks_is_no_model_error(predictors):
    page = explain(decoder_of(predictors), SOURCE, reference="He is a doctor .", attention=False)
    assert page.verdict.kind == "unreachable"
    assert "<unk> in place of “H”. In lower case" in page.verdict.summary


def test_lower_case_is_advised_only_if_it_helps():
    assert "lower case" in verdict_of("A").summary
    assert "“Zebra”" in verdict_of("a Zebra").summary
    assert "lower case" not in verdict_of("a Zebra").summary


def test_unknown_text_that_a_constraint_lets_through_has_a_hint():
    table = {"": {"a": 1}, "a": {"b": 0.6, "<unk>": 0.4}}
    verdict = verdict_of("a é", table, ["regex:a (é|b)"], beam=4)
    assert verdict.kind == "model"
    assert "<unk> in place of “é”" in verdict.details[0]


def test_a_reference_that_is_tokenised_otherwise_has_a_hint():
    page = explain(decoder_of(PLAIN), SOURCE, reference="he is a doctor.", attention=False)
    assert "only in case or spacing" in page.verdict.details[0]

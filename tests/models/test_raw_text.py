"""Models that learn from a parser's words, and write the text as it was printed."""

import re
import shutil
from functools import cache

import pytest
import toy

from wfstdec import Decoder, WfstdecError
from wfstdec.models.folder import TranslationModel
from wfstdec.syntax.linearise import Symbol, linearise
from wfstdec.syntax.spacing import attached_words, joined
from wfstdec.syntax.trees import parse_tree, unescape

TEXT = {"train_text": "train.raw", "dev_text": "dev.raw", "subword_text": ""}
FORMS = "plain", "pos", "tree", "derivation"


def raw(tokens):
    """One word is attached to another that a subword could take in: "it" and "sleeps"."""
    return tokens.replace(" .", ".").replace("it s", "its")


@pytest.fixture(scope="module")
def data(toy_data, tmp_path_factory):
    folder = shutil.copytree(toy_data, tmp_path_factory.mktemp("raw") / "data")
    for split in ("train", "dev", "test"):
        targets = (folder / f"{split}.tgt").read_text().splitlines()
        toy.write_lines(folder / f"{split}.raw", map(raw, targets))
    return folder


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    @cache
    def train(form, updates=None):
        updates = updates or (800 if form == "tree" else 500)
        out = tmp_path_factory.mktemp("models") / form
        return toy.train(data, out, form, target=TEXT, training={"updates": updates})

    return train


@pytest.mark.parametrize(
    ("words", "text", "expected"),
    [
        ("I do n't .", " I\N{NO-BREAK SPACE} don't.", [False, False, True, True]),
        ("( a", "-LRB- a", [False, False]),
        ("a a", "aa", [False, True]),
        ("aa", "a a", None),
        ("a", "a b", None),
        ("a b", "a", None),
    ],
)
def test_words_are_found_in_their_text(words, text, expected):
    assert attached_words(words.split(), text) == expected
    if expected:
        assert joined(words.split(), expected) == " ".join(unescape(text).split())


@pytest.mark.parametrize("form", FORMS)
def test_tokens_spell_the_text_and_keep_the_words_apart(trained, form):
    target, plain = (TranslationModel.load(trained(f, 1)).target for f in (form, "plain"))
    for pair in toy.pairs(300):
        text, symbols = raw(pair.target), linearise(pair.tree, form)
        ids = target.encode(symbols, attached_words(pair.tree.words(), text))
        assert target.vocabulary.text(ids) == text
        assert [token for token in ids if token < len(plain.vocabulary)] == plain.encode_text(text)
        if form != "plain":
            assert target.decode(ids) == symbols


def test_a_contraction_is_split_in_raw_text_as_in_training(tmp_path):
    for split in ("train", "dev"):
        toy.write_lines(tmp_path / f"{split}.src", ["x"] * 9)
        toy.write_lines(tmp_path / f"{split}.tgt", ["do n't", "don", "don"] * 3)
        toy.write_lines(tmp_path / f"{split}.raw", ["don't", "don", "don"] * 3)
    changes = {"target": TEXT, "training": {"updates": 1}}
    target = TranslationModel.load(toy.train(tmp_path, tmp_path / "a", **changes)).target
    in_training = target.encode([Symbol("do", True), Symbol("n't", True)], [False, True])
    assert target.encode_text("don't") == in_training != target.subwords.encode("don't")
    assert target.encode_text("don") == target.subwords.encode("don")

    # In text without spaces, no list finds the words, so `score` searches for the split.
    for split in ("train", "dev"):
        toy.write_lines(tmp_path / f"{split}.tgt", ["x do n't x", "don", "don"] * 3)
        toy.write_lines(tmp_path / f"{split}.raw", ["xdon'tx", "don", "don"] * 3)
    model = toy.train(tmp_path, tmp_path / "b", **changes)
    assert TranslationModel.load(model).config.contractions is None
    assert Decoder(f"nmt:{model}").score(["x"], ["don't"])[0].hypotheses


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS[1:])
@pytest.mark.parametrize("outside", [True, False])
def test_an_ensemble_prints_raw_text_and_trees_of_words(data, trained, form, outside):
    models = [f"nmt:{trained(form)}", f"nmt:{trained('plain')}"]
    decoder = Decoder([*(models if outside else models[::-1]), "wellformed"], tree=True)
    sources, tokens = ((data / f"test.{end}").read_text().splitlines() for end in ("src", "tgt"))
    results = decoder.decode(sources)

    right = [result.text == raw(line) for result, line in zip(results, tokens, strict=True)]
    assert sum(right) > 0.7 * len(right)
    for result, line, is_right in zip(results, tokens, right, strict=True):
        words = parse_tree(result.hypotheses[0].tree).words()
        assert attached_words(words, result.text)
        assert not is_right or words == line.split()


@pytest.mark.slow
def test_it_joins_a_model_of_other_subwords_and_keeps_unknown_characters(data, trained, tmp_path):
    other = {"train": "train.raw", "dev": "dev.raw", "subword_text": "", "subwords": 35}
    partner = toy.train(data, tmp_path / "partner", target=other)
    lines = (data / "test.src").read_text().splitlines()[:6]
    derivation = f"nmt:{trained('derivation')}"
    for result in Decoder([f"nmt:{partner}", derivation]).decode(lines):
        assert re.fullmatch(r"[a-z ]*[a-z]\.", result.text)

    decoder = Decoder([derivation, "wellformed"], tree=True)
    (best, *_) = decoder.decode(lines[:1], terms=[["Žox."]])[0].hypotheses
    assert "".join(parse_tree(best.tree).words()) == best.text.replace(" ", "")
    assert "Žox." in best.text


def test_a_tree_is_not_scored_since_it_lacks_the_spaces(run, data, trained):
    files = "-i", data / "dev.src", "-t", data / "dev.ptb", "--from", "ptb"
    said = run("score", "--predictors", f"nmt:{trained('tree', 1)}", *files, status=3)
    assert "use --from plain or --from tokens" in said.stderr


def test_text_of_other_words_is_refused(data, tmp_path):
    changed = shutil.copytree(data, tmp_path / "data")
    shutil.copy(changed / "dev.src", changed / "dev.raw")
    with pytest.raises(WfstdecError, match=r"dev\.raw, line 1: the words of that sentence of"):
        toy.train(changed, tmp_path / "model", target=TEXT)

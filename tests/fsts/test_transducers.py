"""The pynini transducers between representations."""

import itertools

import pynini
import pytest
import toy
from oracles import chain, forced_score, paths, random_model, sequences, text_tokens

from wfstdec import Decoder, Vocabulary
from wfstdec.fsts import transducer, words_to_subwords
from wfstdec.syntax.linearise import Labels, linearise
from wfstdec.syntax.representation import Representation
from wfstdec.syntax.trees import parse_tree
from wfstdec.text.subwords import Subwords

FORMS = ["plain", "tree", "derivation", "pos"]
ODD_WORDS = [
    "một",
    "dógs",
    "日本語",
    "🙂",
    "[0]",
    "[NP]",
    "a]",
    "NP",
    "</s>",
    "/",
    "<epsilon>",
    "\\",
]
ODD = parse_tree(f"(ROOT (NP {' '.join(f'(NN {word})' for word in ODD_WORDS)}))")
TREES = [*(pair.tree for pair in toy.pairs(60)), ODD]
LABELS = Labels(tuple(toy.LEXICON), ("NP", "S", "VP"))


@pytest.fixture(scope="module")
def subwords():
    texts = [" ".join(tree.words()) for tree in TREES]
    return {size: Subwords.learn(texts, size, normalise=False) for size in (60, 90)}


def maps(fst, inner_ids, outer_ids):
    return pynini.compose(pynini.compose(chain(inner_ids), fst), chain(outer_ids)).num_states() > 0


@pytest.mark.parametrize("outer_size", [60, 90])
@pytest.mark.parametrize(("inner_form", "outer_form"), list(itertools.product(FORMS, FORMS)))
def test_every_pair_maps_the_same_sentence_and_no_other(
    subwords, inner_form, outer_form, outer_size
):
    inner = Representation(inner_form, subwords[60], LABELS)
    outer = Representation(outer_form, subwords[outer_size], LABELS)
    fst = transducer(inner.vocabulary, outer.vocabulary)

    assert isinstance(fst, pynini.Fst)
    for first, second in itertools.product([*TREES[:2], ODD], repeat=2):
        ids = (
            inner.encode(linearise(first, inner_form)),
            outer.encode(linearise(second, outer_form)),
        )
        assert maps(fst, *ids) == (first is second)
        assert outer.vocabulary.text(ids[1]) == " ".join(second.words())


def test_a_tag_is_not_the_word_of_the_same_name(subwords):
    pos = Representation("pos", subwords[90], LABELS).vocabulary
    plain = subwords[90].vocabulary
    fst = transducer(pos, plain)

    assert pos.ids["."] in pos.nonterminals
    assert maps(fst, [pos.ids["."]], [])
    assert not maps(fst, [pos.ids["."]], [plain.ids["."]])


def test_words_map_to_their_one_segmentation(subwords, tmp_path):
    names = ["chased", "small", "một", "🙂", "[0]"]
    words = Vocabulary.of_words(names)
    model = tmp_path / "pieces.model"
    model.write_bytes(subwords[60].serialised)
    fst = words_to_subwords(words, model)

    (path,) = paths(pynini.compose(chain([words.ids[name] for name in names]), fst))

    assert path[1] == subwords[60].encode(" ".join(names))
    assert len(path[1]) > len(names)


def test_two_vocabularies_are_related_exactly_where_their_texts_agree():
    inner = Vocabulary.of_pieces(["▁", "a", "b", "ab", "▁a"])
    outer = Vocabulary.of_pieces(["▁a", "▁b", "a", "b", "bab"])
    fst = transducer(inner, outer)

    def spelt(vocabulary, ids):
        return b"".join(vocabulary.spellings[token] for token in ids)

    for ids in sequences(text_tokens(outer), 2):
        related = {tuple(inputs) for inputs, _, _ in paths(pynini.compose(fst, chain(ids)))}
        text = f" {outer.text(ids)}".encode()
        candidates = sequences(text_tokens(inner), len(text))
        assert related == {split for split in candidates if (spelt(inner, split) or b" ") == text}


@pytest.mark.parametrize(
    ("inner", "expected"),
    [
        (Vocabulary.of_pieces(["▁", "▁a", "b"]), ["▁a", "<unk>", "b", "▁a", "b"]),
        (Vocabulary.of_words(["a", "ab", "aébb"]), ["<unk>", "ab"]),
    ],
)
def test_text_that_the_inner_model_cannot_spell_is_its_unknown_token(inner, expected):
    outer = Vocabulary.of_pieces(["▁a", "é", "b"])
    outside, inside = random_model(outer, 0), random_model(inner, 1)
    target = "▁a é b ▁a b"

    (result,) = Decoder([outside, inside], inner_beam=50).score(["x"], [target], form="tokens")

    (hypothesis,) = result.hypotheses
    reported = hypothesis.predictors["byprefix2"]
    ids = [inner.ids[token] for token in reported.tokens]
    assert hypothesis.text == "aéb ab"
    assert "<unk>" in reported.tokens
    assert reported.score == pytest.approx(forced_score(inside, "x", ids), abs=1e-4)
    assert reported.score >= inside.total("x", [inner.ids[token] for token in expected]) - 1e-4

"""The lattice predictor against pynini's shortest paths, and against enumeration."""

import math
import random

import pynini
import pytest
import torch
from oracles import best_total, random_model, segmentations, sequences, text_tokens

from wfstdec import Decoder, Source, Vocabulary, fsts
from wfstdec.fsts.io.labels import Labels
from wfstdec.fsts.runtime.automata.acceptor import Acceptor
from wfstdec.predictors.text.lattice import Lattice
from wfstdec.predictors.text.stand_ins import Tokens
from wfstdec.testing import check_predictor

PIECES = Vocabulary.of_pieces(["▁", "a", "b", "é", "▁a", "▁b", "ab", "▁ab", "ba"])
WORDS = Vocabulary.of_words(["a", "b", "ab", "é"])
SYMBOLS = {"words": ["a", "b", "ab", "é"], "pieces": ["▁a", "b", "▁", "é"], "utf8": "ab é"}
WIDE = {"beam": 300, "length_penalty": 0, "stop": "safe"}


def random_fst(seed, kind, *, cyclic, states=6):
    """Returns an acceptor with epsilons, final weights, negative costs and ambiguous texts."""
    generator = random.Random(seed)
    fst = pynini.Fst()
    symbols = SYMBOLS.get(kind, "ab b")
    labels = list(map(ord, symbols)) if isinstance(symbols, str) else [3, 1, 4, 2]
    fst.add_states(states)
    for state in range(states):
        if state == states - 1 or generator.random() < 0.3:
            fst.set_final(state, generator.uniform(0, 2))
        for number in range(3 if cyclic or state < states - 1 else 0):
            lowest = 0 if cyclic and number else min(state + 1, states - 1)
            target = generator.randrange(lowest, states)
            label = generator.choice([0, *labels]) if number else labels[0]
            cost = generator.uniform(0.3 if cyclic else -1, 3)
            fst.add_arc(state, pynini.Arc(label, label, cost, target))
    if not isinstance(symbols, str):
        table = pynini.SymbolTable()
        for symbol, label in zip(["<eps>", *symbols], [0, *labels], strict=True):
            table.add_symbol(symbol, label)
        fst.set_input_symbols(table).set_output_symbols(table)
    return fst.set_start(0)


def costs_of_texts(fst, kind, paths=3000):
    """Returns each printable text's best cost by pynini, cheapest first."""
    costs = {}
    table = fst.output_symbols()
    listed = pynini.shortestpath(fst, nshortest=paths).paths()
    while not listed.done():
        labels = [label for label in listed.olabels() if label]
        if table:
            joined = (" " if kind == "words" else "").join(map(table.find, labels))
            text = " ".join(joined.replace("▁", " ").split())
        else:
            text = "".join(map(chr, labels))
        if text == " ".join(text.split()):
            costs[text] = min(costs.get(text, math.inf), float(listed.weight()))
        listed.next()
    return dict(sorted(costs.items(), key=lambda pair: pair[1]))


def lattice_predictor(fst, vocabulary):
    automaton = Acceptor(fst, Labels.of(fst.output_symbols()))
    lines = dict.fromkeys(range(3), (automaton,))
    tokens = Tokens(vocabulary, (), False, torch.device("cpu"))
    return Lattice(lines, tokens, 1, dict.fromkeys(lines, tokens.stand_in_mask(())))


@pytest.mark.parametrize("cyclic", [False, True])
@pytest.mark.parametrize("kind", ["bytes", "utf8", "words", "pieces"])
@pytest.mark.slow
def test_alone_a_wide_beam_finds_pyninis_shortest_paths(kind, cyclic):
    lattices = [random_fst(seed, kind, cyclic=cyclic) for seed in range(8)]
    decoder = Decoder("fst", settings={"fst": {"labels": kind}}, nbest=3, max_length=14, **WIDE)
    for fst, result in zip(lattices, decoder.decode(None, fst=lattices), strict=True):
        costs = costs_of_texts(fst, kind)
        scores = [hypothesis.score for hypothesis in result.hypotheses]
        assert scores == pytest.approx([-cost for cost in costs.values()][:3], abs=1e-4)
        for hypothesis in result.hypotheses:
            assert hypothesis.predictors["fst"].score == pytest.approx(
                -costs[hypothesis.text], abs=1e-4
            )


@pytest.mark.parametrize("weight", [0.7, 0, -0.5])
@pytest.mark.parametrize(
    ("kind", "vocabulary"),
    [("utf8", PIECES), ("pieces", PIECES), ("words", PIECES), ("words", WORDS)],
)
@pytest.mark.slow
def test_rescoring_a_lattice_equals_scoring_each_path(kind, vocabulary, weight):
    for seed in range(4):
        fst = random_fst(seed, kind, cyclic=False, states=4)
        model = random_model(vocabulary, seed)
        expected = {
            text: best_total(model, "x", text) - weight * cost
            for text, cost in costs_of_texts(fst, kind).items()
        }
        keys = {"weights": [1, weight], "settings": {"fst": {"labels": kind}}, "nbest": 300}
        (result,) = Decoder([model, fst], **keys, **WIDE).decode(["x"])
        scores = {hypothesis.text: hypothesis.score for hypothesis in result.hypotheses}
        assert scores == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("beam", [1, 4])
@pytest.mark.parametrize("kind", ["bytes", "words"])
def test_a_narrow_beam_stays_in_the_language_and_finishes(kind, beam):
    lattices = [random_fst(seed, kind, cyclic=True) for seed in range(20)]
    decoder = Decoder(random_model(PIECES, 0, end_bias=-3), beam=beam, nbest=beam)
    for fst, result in zip(lattices, decoder.decode(["x"] * 20, fst=lattices), strict=True):
        assert result.error is None
        for hypothesis in result.hypotheses:
            ((_, cost),) = fsts.apply(fst, hypothesis.text)
            assert hypothesis.predictors["fst"].score == pytest.approx(-cost, abs=1e-3)


@pytest.mark.parametrize("vocabulary", [PIECES, WORDS])
def test_exactly_the_prefixes_of_segmentations_are_allowed(vocabulary):
    texts = ["ab a", "ab é b", "b", "a ab"]
    whole = {ids for text in texts for ids in segmentations(vocabulary, text)}
    prefixes = {ids[:size] for ids in whole for size in range(len(ids) + 1)}
    scorer = lattice_predictor(pynini.union(*texts), vocabulary).start([Source("x")])
    for prefix in prefixes:
        state = scorer.roots
        for token in prefix:
            state = scorer.extend(state, torch.tensor([token]))
        cheap = torch.zeros(1, len(vocabulary))
        scorer.constrain(state, cheap)
        scores = scorer.score(state)
        assert torch.equal(cheap, scores)
        # After a bare space, it is the search that forbids another.
        is_after_blank = bool(prefix) and vocabulary.spellings[prefix[-1]] == b" "
        for token in text_tokens(vocabulary):
            if not (is_after_blank and vocabulary.spellings[token].startswith(b" ")):
                assert (scores[0, token] == 0) == ((*prefix, token) in prefixes)
        assert (scores[0, vocabulary.eos] == 0) == (prefix in whole)


@pytest.mark.parametrize("seed", range(3))
def test_it_keeps_the_protocol(seed):
    for vocabulary in (PIECES, WORDS):
        check_predictor(lattice_predictor(random_fst(seed, "words", cyclic=True), vocabulary))


def test_tokens_read_from_a_shortlist_give_the_result_of_enumeration():
    """A wide class leaves states open, so that their tokens are not listed."""
    grammar = fsts.pattern("[^b]*") + pynini.accep("ba", weight=0.5) + fsts.pattern(".*")
    for seed in range(3):
        model = random_model(PIECES, seed)
        totals = (
            model.total("x", ids) for ids in sequences(text_tokens(PIECES), 3) if _has_ba(ids)
        )
        (result,) = Decoder([model, grammar], max_length=4, **WIDE).decode(["x"])
        assert result.hypotheses[0].score == pytest.approx(max(totals) - 0.5, abs=1e-4)


def _has_ba(ids):
    spelled = b"".join(PIECES.spellings[token] for token in ids)
    is_legal = b"  " not in spelled and not spelled.endswith(b" ")
    return is_legal and spelled.partition(b"b")[2].startswith(b"a")


def test_a_language_of_two_strings_gives_two_results_from_a_wider_beam():
    decoder = Decoder([random_model(PIECES, 1), pynini.union("ab ab", "ba")], beam=8, nbest=8)
    (result,) = decoder.decode(["x"])
    assert sorted(hypothesis.text for hypothesis in result.hypotheses) == ["ab ab", "ba"]


def test_an_fst_that_cannot_be_determinised_decodes():
    cheap, dear = (pynini.accep("a", weight=cost).star for cost in (1, 2))
    grammar = (
        (cheap + pynini.accep("b", weight=5)) | (dear + "b") | pynini.accep("", weight=9).star + "é"
    )
    (result,) = Decoder([grammar, "prefix"], **WIDE).decode(None, prefix=["aaaaaab"])
    assert (result.text, result.hypotheses[0].score) == ("aaaaaab", pytest.approx(-11))


def test_a_cycle_that_gains_runs_to_the_length_limit():
    (result,) = Decoder(pynini.accep("a", weight=-1).plus, max_length=5, **WIDE).decode(None)
    assert (result.text, result.hypotheses[0].score) == ("aaaa", pytest.approx(4))


@pytest.mark.slow
def test_the_default_length_limit_leaves_room_for_the_lattice():
    text = " ".join(["ab"] * 60)
    assert Decoder([random_model(PIECES, 0), pynini.accep(text)]).decode(["x"])[0].text == text


def test_a_tight_length_limit_takes_the_path_that_fits():
    grammar = pynini.accep("a a a a a a") | pynini.accep("ab ab", weight=50)
    for beam in (1, 4):
        decoder = Decoder([random_model(PIECES, 0), grammar], max_length=3, beam=beam)
        assert decoder.decode(["x"])[0].text == "ab ab"


@pytest.mark.parametrize("seed", range(4))
def test_the_explored_lattice_has_the_one_best_as_its_shortest_path_and_reads_back(seed):
    spellings = (b"", b" a", b"b", b"<s>", b"\xc3", b" \xc3", b"\xa9", "▁".encode(), b"<0x41>")
    vocabulary = Vocabulary(tuple(f"t{n}" for n in range(len(spellings))), spellings, eos=0)
    model = random_model(vocabulary, seed, end_bias=-1)
    keys = {"length_penalty": 0, "beam": 6, "nbest": 6, "min_length": 3}
    results = Decoder(model, lattice=True, **keys).decode(["x", "y", " "])
    again = Decoder("fst", length_penalty=0, beam=50, nbest=6).decode(
        None, fst=[result.lattice for result in results]
    )
    for first, second in zip(results, again, strict=True):
        best = pynini.shortestpath(first.lattice).paths()
        assert -float(best.weight()) == pytest.approx(first.hypotheses[0].score, abs=1e-4)
        assert [h.text for h in second.hypotheses] == [h.text for h in first.hypotheses]


def test_non_terminals_are_on_a_lattices_input_side_alone(toy_model, toy_lines):
    decoder = Decoder(toy_model("derivation"), lattice=True, length_penalty=0)
    for result in decoder.decode(toy_lines[:3]):
        table = result.lattice.input_symbols()
        best = pynini.shortestpath(result.lattice).paths(
            input_token_type=table, output_token_type=table
        )
        assert best.istring().split() == result.hypotheses[0].predictors["nmt"].tokens
        assert best.ostring().replace(" ", "").replace("▁", " ").strip() == result.text

"""Constraints as tables and as FSTs, against the automata that define them."""

import random

import pretend_device
import pynini
import pytest
import torch

from wfstdec import Decoder, Source, Vocabulary, WfstdecError, fsts
from wfstdec.fsts.io.labels import Labels
from wfstdec.fsts.runtime.automata.acceptor import Acceptor
from wfstdec.fsts.runtime.automata.markup import Copy
from wfstdec.fsts.runtime.automata.phrases import Ban, Prefix, Term
from wfstdec.fsts.runtime.automata.words import Bag
from wfstdec.fsts.runtime.exporting import constraint_fst
from wfstdec.fsts.runtime.tabulating import table_of
from wfstdec.predictors.text.stand_ins import Tokens
from wfstdec.predictors.text.tabulated import Tabulated
from wfstdec.search.beam import BeamSearch
from wfstdec.text.vocabulary import BYTES

PARTS = ["a", "é", ",", " ", " ", "語", "(", "ñ", "…", "<b>", "</b>", "%s", "<"]
PIECES = Vocabulary.of_pieces(["▁", *"aé,語(ñ…<b>/%s", "▁a", "aé", "a▁a", "<b>"])
AUTOMATA = {
    "term": Term(["aé"]),
    "alternatives": Term(["a a", "é", "語a"]),
    "symbols": Term([",a", "é,"]),
    "twice": Term(["a", "é"], 2),
    "ban": Ban(["a a", "é", "語,", "a é a", "(a"]),
    "copy": Copy(["<b>", "</b>"], "", whole_words=False),
    "copy words": Copy(["a", "%s"], "<{", whole_words=True),
    "pattern": Acceptor(fsts.pattern(r"\w+( \W*\w*)*"), Labels("bytes")),
    "weighted": Acceptor(
        (fsts.literal("a", 1) | fsts.literal("aé", -0.5) | fsts.pattern("[^a]")).star.rmepsilon()
        @ fsts.pattern(".{0,4}"),
        Labels("bytes"),
    ),
}
AUTOMATA["weighted"].is_shared = True


def random_texts(seed, count=3000):
    rng = random.Random(seed)
    alphabets = (rng.sample(PARTS, 4) for _ in range(count))
    spelled = ("".join(rng.choices([*parts, " "], k=rng.randrange(7))) for parts in alphabets)
    return sorted({" ".join(text.split()) for text in spelled})


def random_split(text, vocabulary, rng):
    rest = rng.choice([b"", b" "]) + text.encode() if text else b""
    ids = []
    while rest:
        spellings = enumerate(vocabulary.spellings)
        fitting = [token for token, spelling in spellings if spelling and rest.startswith(spelling)]
        ids.append(rng.choice(fitting))
        rest = rest[len(vocabulary.spellings[ids[-1]]) :]
    return ids


@pytest.mark.parametrize("portable", ["0", "1"])
@pytest.mark.parametrize("vocabulary", [PIECES, BYTES])
@pytest.mark.parametrize("name", AUTOMATA)
@pytest.mark.slow
def test_a_table_scores_any_split_as_its_automaton_does(name, vocabulary, portable, monkeypatch):
    monkeypatch.setenv("WFSTDEC_PORTABLE", portable)
    automaton = AUTOMATA[name]
    tokens = Tokens(vocabulary, (), False, torch.device("cpu"))
    predictor = Tabulated(
        {0: [table_of(automaton)]}, tokens, 1, {0: tokens.stand_in_mask(())}, False
    )
    scorer = predictor.start([Source("")])
    rng = random.Random(0)
    texts = random_texts(0)
    splits = [random_split(text, vocabulary, rng) for text in texts]
    states = scorer.roots.repeat(len(texts))
    for position in range(max(map(len, splits))):
        rows = [row for row, ids in enumerate(splits) if position < len(ids)]
        states[rows] = scorer.extend(
            states[rows], torch.tensor([splits[r][position] for r in rows])
        )
    expected = [automaton.score(text) for text in texts]
    assert scorer.totals(states, vocabulary.eos).tolist() == pytest.approx(expected, abs=1e-4)
    assert 0 < expected.count(-torch.inf) < len(expected)


@pytest.mark.parametrize(
    "automata",
    [
        *([automaton] for automaton in AUTOMATA.values()),
        [AUTOMATA["symbols"], AUTOMATA["ban"], Prefix("a", whole_words=True)],
        [Bag(["a", "é", "a"]), Prefix("a", whole_words=False)],
    ],
)
@pytest.mark.slow
def test_the_exported_fst_accepts_what_the_automata_do(automata):
    texts = random_texts(1, 20_000)
    fst = constraint_fst([(automaton, 1.0) for automaton in automata])
    fst_costs = {}
    for text, _, cost in pynini.compose(fsts.word_list(texts), fst).paths().items():
        fst_costs[text] = min(float(cost), fst_costs.get(text, torch.inf))
    costs = {text: -sum(automaton.score(text) for automaton in automata) for text in texts}
    assert fst_costs == pytest.approx({t: cost for t, cost in costs.items() if cost < torch.inf})
    assert fst_costs


def test_a_lines_constraints_compose_and_draw():
    decoder = Decoder("nmt:demo-plain,copy,boost", weights=[1, 1, 5])
    fst = decoder.constraint_fst("%s", terms=["cat"], ban=["dog"], boost=["a"])
    listed = fsts.word_list(["a cat %s", "süß cat %s", "a cat", "cats %s", "cat dog %s", "cat  %s"])
    assert set(pynini.compose(listed, fst).paths().ostrings()) == {"a cat %s", "süß cat %s"}
    assert "beyond ASCII" in fsts.draw(Decoder("nmt:demo-plain").constraint_fst(terms=["cat"]))
    weighed = Decoder("nbest", weights=[2]).constraint_fst(
        nbest=[("a b", -1.5), ("c", 0)], terms=["b"]
    )
    assert fsts.apply(weighed, "a b") == [("a b", 3)]
    with pytest.raises(WfstdecError, match="WFSTDEC_MAX_FST_SIZE"):
        decoder.constraint_fst("", terms=[f"term{number}" for number in range(40)], boost=[])


@pytest.mark.slow
@pytest.mark.parametrize(
    "given", [{"terms": [["park", "dog"], ["book"]]}, {"regex": [r"[a-z ]+ \."] * 2}]
)
def test_a_step_under_tables_waits_at_most_twice(given, monkeypatch):
    lines = ["私は毎朝犬と公園を散歩します。", "彼女は昨日新しい本を買いました。"]
    expected = [result.text for result in Decoder("nmt:demo-plain").decode(lines, **given)]
    steps = []
    step = BeamSearch._step

    def counted_step(*arguments):
        steps.append(1)
        return step(*arguments)

    monkeypatch.setattr(BeamSearch, "_step", counted_step)
    with pretend_device.PretendDevice() as device:
        decoder = Decoder("nmt:demo-plain", device=pretend_device.NAME, threads=1)
        decoder.decode(lines, **given)
        device.waits.clear()
        steps.clear()
        results = decoder.decode(lines, **given)
    assert [result.text for result in results] == expected
    assert device.waits.total() <= 2 * len(steps)

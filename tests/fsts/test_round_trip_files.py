"""Random FSTs, lattices and n-best lists are written as other tools write them, and read back."""

import math
import random
from typing import NamedTuple

import pynini
import pytest

from wfstdec import fsts
from wfstdec.fsts.io.nbest_lists import read_nbest

# Each of these looks like syntax in some format, or needs an escape in one.
WORDS = [
    *["a", "süß", "猫", "😀", "1\xa0000", "a\u2028b", "x\x85", "'", "''", "'em", "it's", '"'],
    *['"a"', "\\", "a\\", "\\x41", "\\101", "#", "#a", "(", "),", "('a',1)", "[1]", ",", ";"],
    *["1,000", "-1.5", "nan", "W=a", "J=1", "|", "||", "a:", "."],
]
SEEDS = range(40)


class Arc(NamedTuple):
    source: int
    target: int
    word: str  # It is empty for epsilon.
    cost: float


def random_lattice(rng):
    """The arcs in the order of their sources. State 0 is the start, and the last state is final."""
    final = rng.randint(1, 5)
    spans = [(state, state + 1) for state in range(final)]
    spans += [sorted(rng.sample(range(final + 1), 2)) for _ in range(rng.randrange(5))]
    # Quarters are exact in float32, so costs can be compared with `==`.
    arcs = [Arc(*span, rng.choice(["", *WORDS]), rng.randint(1, 40) / 4) for span in spans]
    return sorted(arcs), final


def enumerated_paths(arcs, final, state=0):
    """The words and the cost of each path."""
    if state == final:
        return [((), 0.0)]
    paths = []
    for arc in arcs:
        if arc.source == state:
            for words, cost in enumerated_paths(arcs, final, arc.target):
                paths.append(((arc.word, *words) if arc.word else words, arc.cost + cost))
    return sorted(paths)


def paths_of(fst):
    paths = []
    iterator = fst.paths()
    while not iterator.done():
        symbols = [fst.output_symbols().find(label) for label in iterator.olabels() if label]
        # HTK's null word stays in the FST as a symbol that prints nothing.
        words = tuple(symbol for symbol in symbols if symbol != "!NULL")
        paths.append((words, float(iterator.weight())))
        iterator.next()
    return sorted(paths)


def joined(rows, rng):
    separator = rng.choice([" ", "\t", "  "])
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def as_openfst(arcs, final, rng):
    rows = [(arc.source, arc.target, "in", arc.word or "<eps>", arc.cost) for arc in arcs]
    return joined([*rows, (final,)], rng)


def as_kaldi(arcs, final, rng):
    is_compact = rng.random() < 0.5
    rows = []
    for source, target, word, cost in arcs:
        weight = f"{cost - 0.5},0.5"
        if is_compact:
            rows.append((source, target, word or "<eps>", f"{weight},{rng.choice(['', '3_4'])}"))
        else:
            rows.append((source, target, 17, word or "<eps>", weight))
    return "utt-1 \n" + joined([*rows, (final,)], rng) + "\n"


def htk_string(word, rng):
    """HTK escapes quotes and backslashes, and may write any byte in octal."""
    if not word:
        return "!NULL"
    if rng.random() < 0.3:
        return "".join(f"\\{byte:03o}" for byte in word.encode())
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("'", "\\'")
    return rng.choice(["{}", '"{}"', "'{}'"]).format(escaped)


def as_slf(arcs, final, rng):
    nodes = [(f"I={state}", "t=0.5") for state in range(final + 1)]
    links = []
    for number, (source, target, word, cost) in enumerate(arcs):
        fields = [f"S={source}", f"E={target}", f"W={htk_string(word, rng)}", f"a={-cost - 1}"]
        links.append((f"J={number}", *rng.sample(fields, len(fields)), "l=0.5"))
    rng.shuffle(nodes)
    rng.shuffle(links)
    header = [("VERSION=1.0",), ("lmscale=2",), (f"N={len(nodes)}", f"L={len(links)}")]
    return joined([*header, *nodes, *links], rng)


def as_plf(arcs, final, rng):
    def as_python_2(word):
        return repr(word.encode()).removeprefix("b")

    quoted = rng.choice([repr, ascii, as_python_2])
    nodes = [""] * final
    for source, target, word, cost in arcs:
        nodes[source] += f"({quoted(word or '*EPS*')}, {-cost}, {target - source}),"
    return "(" + "".join(f"({node})," for node in nodes) + ")\n"


def saved(content, path, rng):
    content = rng.choice(["", "\ufeff"]) + content.replace("\n", rng.choice(["\n", "\r\n"]))
    path.write_bytes(content.encode())
    return path


@pytest.mark.parametrize("write", [as_openfst, as_kaldi, as_slf, as_plf])
def test_a_lattice_keeps_its_paths_and_needs_no_format(write, tmp_path):
    for seed in range(200):
        rng = random.Random(seed)
        arcs, final = random_lattice(rng)
        content = write(arcs, final, rng)
        fst = fsts.read_fst(saved(content, tmp_path / "lattice", rng))
        assert paths_of(fst) == enumerated_paths(arcs, final), content


def random_transducer(rng, symbols):
    """It may have cycles, negative costs, epsilons and several final states."""
    fst = pynini.Fst()
    fst.add_states(rng.randint(1, 5))
    for state in fst.states():
        following = (state + 1) % fst.num_states()
        for target in [following, *rng.choices(range(fst.num_states()), k=rng.randrange(3))]:
            ilabel, olabel = rng.choices(range(symbols.num_symbols()), k=2)
            fst.add_arc(state, pynini.Arc(ilabel, olabel, rng.randint(-4, 4) / 4, target))
        fst.set_final(state, rng.choice([0, 1.5, -2, math.inf]))
    return fst.set_start(rng.randrange(fst.num_states()))


@pytest.mark.parametrize("has_names", [True, False])
def test_what_openfst_prints_is_read_back(has_names, tmp_path):
    symbols = pynini.SymbolTable()
    for word in ["<eps>", *WORDS]:
        symbols.add_symbol(word)
    symbols.write_text(str(tmp_path / "symbols"))
    read_symbols = fsts.read_symbols(tmp_path / "symbols")
    assert list(read_symbols) == list(symbols)

    for seed in SEEDS:
        rng = random.Random(seed)
        fst = random_transducer(rng, symbols)
        content = fst.print(symbols, symbols) if has_names else fst.print()
        path = saved(content, tmp_path / "fst", rng)
        read = fsts.read_fst(path, read_symbols if has_names else None, acceptor=False)
        read.set_input_symbols(None).set_output_symbols(None)
        assert pynini.isomorphic(read, fst), content


def nbest_row(sentence, text, lm_scores, total, rng):
    """A row in the style of Moses, of its older versions, or of Marian."""
    values = " ".join(map(str, lm_scores))
    features = rng.choice([f"LM= {values} Glue= 1", f"d: 0 LM: {values} w: -3"])
    before = rng.choice([[], ["0-0 1-1"], ["WordScores= -1 -0.5"]])
    after = rng.choice([[], ["0-0 1-1"]])
    fields = [sentence, text.replace("|||", "&#124;" * 3), *before, features, total, *after]
    return " ||| ".join(map(str, fields)) + "\n"


def test_an_nbest_list_keeps_its_texts_scores_and_features(tmp_path):
    for seed in SEEDS:
        rng = random.Random(seed)
        totals, features, rows = {}, {}, []
        for sentence in rng.choices(range(4), k=8):
            text = " ".join(rng.choices([*WORDS, "|||"], k=rng.randrange(4)))
            lm_scores = [rng.randint(-40, 0) / 4 for _ in range(rng.randint(1, 3))]
            total = rng.uniform(-50, 5)
            totals.setdefault(sentence, []).append((text, total))
            features.setdefault(sentence, []).append((text, sum(lm_scores)))
            rows.append(nbest_row(sentence, text, lm_scores, total, rng))
        path = saved("".join(rows), tmp_path / "nbest", rng)
        assert read_nbest(path, None) == totals, rows
        assert read_nbest(path, "LM") == features, rows

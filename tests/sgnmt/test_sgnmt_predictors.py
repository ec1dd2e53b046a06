"""SGNMT's predictors and wrappers, against enumeration. EOS is 1, BOS 2 and UNK 3."""

import itertools
import math
import random
from collections import Counter
from pathlib import Path

import pytest

EXHAUSTIVE = "--beam 500 --early_stopping false"
DECODERS = [EXHAUSTIVE, "--decoder dfs --early_stopping false"]


@pytest.fixture
def sgnmt(run, tmp_path, monkeypatch):
    """Runs on one source of three tokens, and returns each output's total."""
    monkeypatch.chdir(tmp_path)
    write("src", "4 5 6")

    def invoke(arguments, status=0):
        common = "--src_test src --outputs nbest --output_path out --use_fst_weights true"
        run("sgnmt", *common.split(), *arguments.split(), status=status)
        rows = [line.split(" ||| ") for line in Path("out").read_text().splitlines()]
        totals = {tuple(map(number_or_word, row[1].split())): float(row[3]) for row in rows}
        assert len(totals) == len(rows)
        assert list(totals.values()) == sorted(totals.values(), reverse=True)
        return totals

    return invoke


def number_or_word(text):
    return int(text) if text.isdecimal() else text


def write(name, *lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))


def close_to(expected):
    assert expected
    return pytest.approx(expected, abs=1e-4)


def strings(tokens, longest):
    return [s for size in range(longest + 1) for s in itertools.product(tokens, repeat=size)]


def write_lattice(name, scores, bos=2, eos=1):
    """Writes a prefix tree, with each string's score on its EOS."""
    states = {(): 2}
    arcs = [f"0 2 {bos} {bos} 0"]
    for tokens, score in scores.items():
        for end in range(1, len(tokens) + 1):
            if tokens[:end] not in states:
                new = len(states) + 2
                token = tokens[end - 1]
                states[tokens[:end]] = new
                arcs.append(f"{states[tokens[: end - 1]]} {new} {token} {token} 0")
        arcs.append(f"{states[tokens]} 1 {eos} {eos} {-score}")
    write(name, *arcs, 1)
    return scores


def random_lattice(name, tokens, longest, seed=0):
    rng = random.Random(seed)
    return write_lattice(name, {s: round(-5 * rng.random(), 3) for s in strings(tokens, longest)})


def best_by(key, scores):
    best = {}
    for tokens, score in scores.items():
        best[key(tokens)] = max(score, best.get(key(tokens), -math.inf))
    return best


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["fst", "nfst"])
def test_a_lattice_with_epsilons_and_repeated_labels_gives_each_string_its_best_path(
    sgnmt, kind, seed
):
    rng = random.Random(seed)
    arcs = [
        (source, target, rng.choice([0, 4, 5]), round(rng.uniform(-1, 3), 2))
        for source in range(1, 6)
        for target in rng.choices(range(source + 1, 7), k=3)
    ]
    arcs += [(0, 1, 2, 0.7), (6, 7, 1, 0.2), (4, 7, 1, 1.1)]
    write("lat", *(f"{a} {b} 9 {label} {cost}" for a, b, label, cost in sorted(arcs)), 7)

    def paths(state):
        if state == 7:
            yield (), 0
        for _, target, label, cost in (arc for arc in arcs if arc[0] == state):
            yield from (((label, *rest), score - cost) for rest, score in paths(target))

    expected = {}
    for labels, score in paths(0):
        tokens = tuple(label for label in labels if label > 3)
        expected[tokens] = max(score, expected.get(tokens, -math.inf))
    common = f"--predictors {kind} --fst_path lat"
    assert sgnmt(f"{common} {EXHAUSTIVE} --fst_skip_bos_weight no") == close_to(expected)
    rewarded = Counter({s: score + 0.8 * len(s) for s, score in expected.items()})
    flags = "--predictor_weights 1,-0.8 --decoder dfs --nbest 2 --fst_skip_bos_weight no"
    assert sgnmt(f"{common} --predictors {kind},wc {flags}") == close_to(
        dict(rewarded.most_common(2))
    )
    top = dict(Counter({s: score + 0.7 for s, score in expected.items()}).most_common(1))
    for decoder in ("--decoder astar", "--beam 500 --nbest 1"):
        assert sgnmt(f"{common} {decoder}") == close_to(top)


@pytest.mark.parametrize("decoder", ["dfs", "astar"])
def test_exact_search_needs_few_nodes_in_a_large_lattice(sgnmt, decoder):
    rng = random.Random(0)
    costs = [{token: round(rng.uniform(-1, 3), 3) for token in range(4, 9)} for _ in range(20)]
    arcs = []
    for state, by_token in enumerate(costs, 1):
        arcs += [f"{state} {state + 1} {token} {token} {cost}" for token, cost in by_token.items()]
    write("lat", "0 1 2 2 0", *arcs, "21 22 1 1 0", 22)
    best_tokens = tuple(min(by_token, key=by_token.get) for by_token in costs)
    best = {best_tokens: -sum(min(by_token.values()) for by_token in costs)}
    # A beam, which takes over when the nodes run out, would give one output.
    flags = f"--decoder {decoder} --nbest 3 --beam 1 --max_len_factor 7 --max_node_expansions 2000"
    totals = sgnmt(f"--predictors fst --fst_path lat {flags}")
    assert len(totals) == 3
    assert dict(Counter(totals).most_common(1)) == close_to(best)


def test_exact_search_is_exact_where_a_step_may_gain_without_bound(sgnmt):
    """A normalised lattice has no lowest score, so at a negative weight it has no highest."""
    scores = random_lattice("lat", range(4, 24), 2)
    flags = "--predictors fst --fst_path lat --normalize_fst_weights true --predictor_weights=-1"
    every = sgnmt(f"{flags} {EXHAUSTIVE}")
    assert every.keys() == scores.keys()
    best = dict(Counter(every).most_common(5))
    assert sgnmt(f"{flags} --decoder astar --nbest 5 --beam 1") == close_to(best)


def test_the_weights_of_a_lattice_can_be_off_or_scores(sgnmt):
    scores = random_lattice("lat", [4, 5], 2)
    common = f"--predictors fst --fst_path lat {EXHAUSTIVE}"
    assert sgnmt(f"{common} --use_fst_weights false") == dict.fromkeys(scores, 0)
    assert sgnmt(f"{common} --fst_to_log false") == close_to({s: -v for s, v in scores.items()})


@pytest.mark.parametrize("kind", ["fst", "nfst"])
def test_fairseq_ids(sgnmt, kind):
    scores = write_lattice("lat", {(4,): -1, (1, 5): -2}, bos=0, eos=2)
    flags = f"--predictors {kind} --fst_path lat --indexing_scheme fairseq {EXHAUSTIVE}"
    assert sgnmt(flags) == close_to(scores)
    assert set(sgnmt(f"{flags} --remove_eos false")) == {(4, 2), (1, 5, 2)}


def test_only_fst_has_unk_as_a_wildcard(sgnmt):
    write_lattice("lat", {(4,): 0, (5,): 0})
    write_lattice("lm", {(4,): -1, (3,): -2})
    flags = f"--fst_path lat --fst_path2 lm {EXHAUSTIVE} --predictors"
    assert sgnmt(f"{flags} fst,fst") == {(4,): -1, (5,): -2}
    assert sgnmt(f"{flags} fst,nfst") == {(4,): -1}
    alone = f"--fst_path lm {EXHAUSTIVE} --predictors fst"
    assert sgnmt(alone) == {(4,): -1, (3,): -2}
    assert sgnmt(f"{alone} --allow_unk_in_output false") == {(4,): -1}


def test_with_nothing_restrictive_the_candidates_are_the_union(sgnmt):
    write("ngrams", "7 : -1", "7 8 : -0.5")
    flags = f"--ngramc_path ngrams --max_len_factor 1 {EXHAUSTIVE} --predictors"
    allowed = [s for s in strings([7, 8], 3) if "8 8" not in " ".join(map(str, (8, *s)))]
    assert set(sgnmt(f"{flags} ngramc,wc")) == set(allowed)
    assert sgnmt(f"{flags} wc") == {(): 0}


def test_forced_with_a_wildcard_and_spurious_ids(sgnmt):
    scores = random_lattice("lat", [4, 5, 6], 4)
    write("ref", "4 3")
    kept = {s: [t for t in s if t != 6] for s in scores}
    expected = {s: v for s, v in scores.items() if len(kept[s]) == 2 and kept[s][0] == 4}
    flags = "--predictors forced,fst --fst_path lat --trg_test ref --forced_spurious 6"
    assert sgnmt(f"{flags} {EXHAUSTIVE}") == close_to(expected)


def test_forcedlst(sgnmt):
    write(
        "list",
        "0 ||| 2 4 5 1 ||| lm= -9 ||| -9",
        "0 ||| 4 3 ||| lm= -0.5 ||| -2",
        "1 ||| 6 ||| lm= 0 ||| 0",
        "0 ||| 4 5 ||| lm=-3 ||| 1.5",
    )
    flags = f"--trg_test list {EXHAUSTIVE} --predictors forcedlst"
    assert sgnmt(flags) == {(4, 5): 0, (4, 3): 0}
    assert sgnmt(f"{flags} --use_nbest_weights t") == {(4, 5): 1.5, (4, 3): -2}
    named = f"{flags} --use_nbest_weights t --forcedlst_sparse_feat lm"
    assert sgnmt(named) == {(4, 5): -3, (4, 3): -0.5}
    twice = f"{flags},forcedlst --use_nbest_weights t --forcedlst_sparse_feat2 lm"
    assert sgnmt(twice) == {(4, 5): -1.5, (4, 3): -2.5}
    write_lattice("lat", {(4, 7): 0, (4,): 0, (5, 7): 0})
    assert sgnmt(f"{flags},fst --fst_path lat --forcedlst_match_unk 1") == {(4, 7): 0}


@pytest.mark.parametrize("subsets", [False, True])
@pytest.mark.parametrize("duplicates", [False, True])
def test_bow(sgnmt, subsets, duplicates):
    write("bag", "4 5 4")

    def is_allowed(tokens):
        collect = set if duplicates else Counter
        used = collect(tokens)
        bag = collect([4, 5, 4])
        return used <= bag if subsets else used == bag

    flags = f"--bow_accept_subsets {subsets} --bow_accept_duplicates {duplicates} {EXHAUSTIVE}"
    totals = sgnmt(f"--predictors bow --trg_test bag --max_len_factor 1 {flags}")
    assert set(totals) == set(filter(is_allowed, strings([4, 5], 3)))


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ("--wc_word 5", lambda s: -s.count(5)),
        ("--negative_wc false", len),
        ("--wc_nonterminal_penalty true --syntax_max_terminal_id 4", lambda s: s.count(4) - len(s)),
        ("--wc_nonterminal_penalty true --syntax_nonterminal_ids nts", lambda s: -s.count(6)),
    ],
)
def test_wc(sgnmt, flags, count):
    write("nts", 6)
    expected = {s: v + 0.3 * count(s) for s, v in random_lattice("lat", [4, 5, 6], 2).items()}
    common = f"--predictors fst,wc --predictor_weights 1,0.3 --fst_path lat {EXHAUSTIVE}"
    assert sgnmt(f"{common} {flags}") == close_to(expected)


@pytest.mark.parametrize(("order", "discount"), [(0, -1), (2, -1), (0, 0.5), (0, 0)])
def test_ngramc(sgnmt, order, discount):
    values = {(4,): 0.5, (4, 4): 0.25, (2, 5): 1, (5, 4, 1): -2}
    write("ngrams", *(f"{' '.join(map(str, ngram))} : {v}" for ngram, v in values.items()))
    expected = random_lattice("lat", [4, 5], 4)
    for tokens, (ngram, value) in itertools.product(list(expected), values.items()):
        marked = (2, *tokens, 1)
        uses = sum(marked[at : at + len(ngram)] == ngram for at in range(len(marked)))
        if order in (0, len(ngram)):
            expected[tokens] += value * sum(abs(discount) ** use for use in range(uses))
    flags = f"--ngramc_path ngrams --ngramc_order {order} --ngramc_discount_factor {discount}"
    assert sgnmt(f"--predictors fst,ngramc --fst_path lat {flags} {EXHAUSTIVE}") == close_to(
        expected
    )


def test_a_numbered_order_of_zero_falls_back_to_the_first(sgnmt):
    write_lattice("lat", {(4, 5): 0})
    write("ngrams", "4 : -1", "4 5 : -10")
    flags = "--predictors fst,ngramc,ngramc --fst_path lat --ngramc_path ngrams --ngramc_order 1"
    assert sgnmt(f"{flags} --ngramc_order2 0") == {(4, 5): -2}
    assert sgnmt(f"{flags} --ngramc_order2 2") == {(4, 5): -11}


def test_bracket(sgnmt):
    random_lattice("lat", [4, 8, 9], 4)
    flags = "--syntax_max_terminal_id 7 --syntax_pop_id 9,10 --syntax_max_depth 1"
    totals = sgnmt(f"--predictors fst,bracket --fst_path lat {flags} {EXHAUSTIVE}")
    counts = [(before, inside) for before in range(3) for inside in range(3 - before)]
    assert set(totals) == {(*[4] * before, 8, *[4] * inside, 9) for before, inside in counts}


@pytest.mark.parametrize("decoder", DECODERS)
def test_kenlm(sgnmt, decoder):
    kenlm = pytest.importorskip("kenlm")
    unigrams = ["-2\t<unk>", "-9\t<s>\t-0.3", "-0.9\t</s>", "-0.5\t4\t-0.2", "-0.6\t5\t-0.1"]
    header = ["\\data\\", "ngram 1=5", "ngram 2=2", "", "\\1-grams:"]
    write("lm", *header, *unigrams, "", "\\2-grams:", "-0.1\t<s> 4", "-0.2\t4 5", "", "\\end\\")
    model = kenlm.Model("lm")
    scores = random_lattice("lat", [4, 5, 6], 3)
    expected = {s: v + model.score(" ".join(map(str, s))) for s, v in scores.items()}
    flags = f"--predictors fst,kenlm --fst_path lat --lm_path lm {decoder}"
    assert sgnmt(flags) == close_to(expected)
    top = dict(Counter(expected).most_common(2))
    assert sgnmt(f"{flags} --decoder astar --nbest 2") == close_to(top)


@pytest.mark.parametrize(
    ("scheme", "listed", "unlisted"),
    [
        ("exact", -1 - math.log(1 + math.exp(-2)), -2 - math.log(1 + math.exp(-2))),
        ("rescale_unk", -1, -2 - math.log(2)),
        ("reduced", -math.log(1 + 2 / math.e) - math.log(3), -math.log(math.e + 2) - math.log(3)),
    ],
)
def test_closed_vocabulary_normalization(sgnmt, scheme, listed, unlisted):
    write_lattice("lat", {(4,): 0, (5,): 0, (6,): 0})
    write("lm", "0 1 2 2 0", "1 2 4 4 1", "1 2 3 3 2", "2 3 1 1 0", 3)
    flags = f"--fst_path lat --fst_path2 lm --closed_vocabulary_normalization {scheme}"
    totals = sgnmt(f"--predictors fst,fst {flags} {EXHAUSTIVE}")
    assert totals == close_to({(4,): listed, (5,): unlisted, (6,): unlisted})


def test_non_zero_drops_steps_that_total_zero(sgnmt):
    write("lat", "0 1 2 2 0", "1 2 4 4 0", "1 2 5 5 1", "2 3 1 1 1", 3)
    flags = "--predictors fst --fst_path lat --closed_vocabulary_normalization non_zero"
    assert sgnmt(flags) == {(5,): -2}


def test_weightnt_scales_nonterminals_in_each_sentences_own_lattice(sgnmt):
    write("src", "4", "4")
    write("1.fst", "0 1 2 2 0", "1 2 9 9 1", "2 3 1 1 1", 3)
    write("2.fst", "0 1 2 2 0", "1 2 4 4 1", "2 3 8 8 4", "3 4 1 1 1", 4)
    flags = "--syntax_max_terminal_id 7 --syntax_nonterminal_factor 0.5 --fst_path %d.fst"
    totals = sgnmt(f"--predictors weightnt_fst --predictor_weights 9_2 {flags}")
    assert totals == {(9,): -3, (4, 8): -8}


@pytest.mark.parametrize("decoder", DECODERS)
def test_idxmap(sgnmt, decoder):
    scores = random_lattice("lat", [4, 5, 6], 2)
    write("map", "1 1", "20 4", "4 5")
    expected = {tuple({4: 20, 5: 4}[t] for t in s): v for s, v in scores.items() if 6 not in s}
    totals = sgnmt(f"--predictors idxmap_fst --fst_path lat --trg_idxmap map {decoder}")
    assert totals == close_to(expected)


def test_idxmap_with_no_target_map_keeps_the_ids(sgnmt):
    scores = random_lattice("lat", [4, 5, 6], 2)
    write("map", "4 5")
    flags = f"--predictors idxmap_fst --fst_path lat {EXHAUSTIVE}"
    assert sgnmt(flags) == close_to(scores)
    assert sgnmt(f"{flags} --src_idxmap map") == close_to(scores)


def test_idxmap_maps_a_gap_to_zero_and_a_higher_id_to_unk(sgnmt):
    write_lattice("lat", {(4,): 0, (5,): 0, (6,): 0, (7,): 0})
    write("map", "4 8", "6 9")
    write("ngrams", "0 : -1", "3 : -2", "8 : -3", "9 : -4")
    flags = f"--fst_path lat --ngramc_path ngrams --trg_idxmap map {EXHAUSTIVE}"
    expected = {(4,): -3, (5,): -1, (6,): -4, (7,): -2}
    assert sgnmt(f"--predictors fst,idxmap_ngramc {flags}") == expected


def test_a_model_reads_the_source_through_its_index_map(sgnmt):
    write_lattice("lat", {(4,): 0})
    write("map", "4 8", "6 9")
    write("mapped", "8 0 9 3")
    write("src", "4 5 6 7")
    flags = "--fst_path lat --nmt_path demo-plain --pred_trg_vocab_size 8 --predictors"
    unmapped = sgnmt(f"{flags} fst,nmt")
    assert sgnmt(f"{flags} fst,idxmap_nmt") == unmapped
    mapped = sgnmt(f"{flags} fst,idxmap_nmt --src_idxmap map")
    assert mapped == sgnmt(f"{flags} fst,nmt --src_test mapped") != unmapped


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("listed", ["8,9", "8,9,>7"])
def test_maskvocab(sgnmt, listed, decoder):
    outer = random_lattice("lat", [4, 8, 9], 3)
    inner = random_lattice("lm", [4], 3, seed=1)
    expected = {s: v + inner[(4,) * s.count(4)] for s, v in outer.items()}
    flags = f"--fst_path lat --fst_path2 lm --maskvocab_vocab {listed} {decoder}"
    assert sgnmt(f"--predictors fst,maskvocab_fst {flags}") == close_to(expected)


@pytest.mark.parametrize("inner", ["ngramc", "fsttok_ngramc"])
def test_maskvocab_hides_the_ids_of_a_range_and_still_scores_them(sgnmt, inner):
    expected = random_lattice("lat", [4, 8, 9], 3)
    write("ngrams", "8 : -1", "9 : -2", "4 4 : -0.5", "9 4 : -7")
    write("tok", "0 0 4 4 0", "0 0 8 8 0", "0 0 9 9 0", "0 1 1 1 0", 1)
    for tokens in expected:
        expected[tokens] -= 2 * tokens.count(9) + 0.5 * max(tokens.count(4) - 1, 0)
    flags = "--fst_path lat --ngramc_path ngrams --fsttok_path tok --maskvocab_vocab 8,>7"
    assert sgnmt(f"--predictors fst,maskvocab_{inner} {flags} {EXHAUSTIVE}") == close_to(expected)


@pytest.mark.parametrize("decoder", DECODERS)
def test_parse_takes_the_best_hidden_sequence(sgnmt, decoder):
    write("nts", 8, 9)
    expected = best_by(
        lambda s: tuple(t for t in s if t < 8), random_lattice("lat", [4, 5, 8, 9], 3)
    )
    flags = f"--fst_path lat --syntax_nonterminal_ids nts --syntax_internal_beam 50 {decoder}"
    assert sgnmt(f"--predictors parse_fst {flags}") == close_to(expected)


def test_parse_keeps_one_hidden_sequence_unless_it_is_given_a_beam(sgnmt):
    # The non-terminal 8 is the better one up to the word 4, and the worse one at EOS.
    arcs = ["1 2 8 8 0.1", "1 3 9 9 0.2", "2 4 4 4 0", "3 5 4 4 0", "4 6 1 1 5", "5 6 1 1 0"]
    write("lat", "0 1 2 2 0", *arcs, 6)
    flags = "--predictors parse_fst --fst_path lat --syntax_max_terminal_id 7"
    assert sgnmt(flags) == close_to({(4,): -5.1})
    assert sgnmt(f"{flags} --syntax_internal_beam 1 --inner_beam 2") == close_to({(4,): -5.1})
    assert sgnmt(f"{flags} --syntax_internal_beam 2") == close_to({(4,): -0.2})
    assert sgnmt(f"{flags} --inner_beam 2") == close_to({(4,): -0.2})


def test_parse_widens_its_default_beam_for_a_line_with_no_path(sgnmt):
    # Of 40 non-terminals, only the dearest leads to the reference.
    arcs = ["0 1 2 2 0", "1 47 47 47 1", "47 3 4 4 0", "3 4 6 6 0", "2 4 5 5 0", "4 5 1 1 0"]
    for token in range(8, 47):
        arcs += [f"1 {token} {token} {token} 0", f"{token} 2 4 4 0"]
    write("lat", *arcs, 5)
    write("ref", "4 6")
    flags = "--predictors forced,parse_fst --trg_test ref --fst_path lat --syntax_max_terminal_id 7"
    assert sgnmt(flags) == {(4, 6): -1}
    assert not sgnmt(f"{flags} --syntax_internal_beam 1", status=3)


def test_skipvocab_does_not_charge_hidden_tokens(sgnmt):
    write("lat", "0 1 2 2 0", "1 2 9 9 5", "2 3 4 4 1", "1 3 5 5 2", "3 4 1 1 0.5", 4)
    totals = sgnmt(f"--predictors skipvocab_fst --fst_path lat --skipvocab_vocab >8 {EXHAUSTIVE}")
    assert totals == {(4,): -1.5, (5,): -2.5}


def test_fsttok_charges_what_is_pending_at_the_end(sgnmt):
    scores = random_lattice("lat", [4, 5], 4)
    # 7 stands for 4 5, 8 for 5, and EOS for 4 EOS. Weights and final states do not count.
    write("tok", "0 1 7 4 9", "1 0 0 5 0", "0 0 8 5 0", "0 2 1 4 0", "2 3 0 1 0", 1)
    inner = {s: (*sum(({7: (4, 5), 8: (5,)}[t] for t in s), ()), 4) for s in strings([7, 8], 3)}
    expected = {s: scores[tokens] for s, tokens in inner.items() if tokens in scores}
    totals = sgnmt(f"--predictors fsttok_fst --fst_path lat --fsttok_path tok {EXHAUSTIVE}")
    assert totals == close_to(expected)


def test_word2char(sgnmt):
    characters = random_lattice("lat", [4, 5, 9], 4)
    words = random_lattice("lm", [3, 20, 21, 22], 2, seed=1)
    write("map", "20 4", "21 4 5", "22 5 5 4")
    known = {(4,): 20, (4, 5): 21, (5, 5, 4): 22}

    def split(tokens):
        runs = itertools.groupby(tokens, lambda token: token == 9)
        return tuple(known.get(tuple(run), 3) for is_boundary, run in runs if not is_boundary)

    expected = {s: score + words[split(s)] for s, score in characters.items()}
    flags = f"--fst_path lat --fst_path2 lm --word2char_map map {EXHAUSTIVE}"
    assert sgnmt(f"--predictors fst,word2char_nfst {flags}") == close_to(expected)


def test_multisegbeam(sgnmt):
    write("words", "ab 4", "b 5", "c 6")
    write("pieces", "a 4", "b</w> 5", "ab</w> 6")
    write("mixed", "b 4", "<b>a 5", "<e>b 6", "<e>c 7")
    words = random_lattice("lat", [4, 5, 6], 2)
    pieces = random_lattice("lat2", [3, 4, 5, 6], 4, seed=1)
    mixed = random_lattice("lat3", [4, 5, 6, 7], 4, seed=2)
    splits = {4: [(4, 5), (6,)], 5: [(5,)], 6: [(3,)]}
    marked = {4: (5, 6), 5: (4,), 6: (7,)}
    expected = {
        tuple({4: "ab", 5: "b", 6: "c"}[t] for t in s): score
        + max(pieces[sum(split, ())] for split in itertools.product(*map(splits.get, s)))
        + mixed[sum(map(marked.get, s), ())]
        for s, score in words.items()
    }
    totals = sgnmt(
        "--predictors fst,nfst,fst --fst_path lat --fst_path2 lat2 --fst_path3 lat3 "
        "--decoder multisegbeam --multiseg_tokenizations words,eow:pieces,mixed:mixed "
        f"--postprocessing word {EXHAUSTIVE}"
    )
    assert totals == close_to(expected)


def test_multisegbeam_bounds_its_maps_and_begins_a_word_of_one_letter(sgnmt):
    write("words", "a 4")
    write("mixed", "<b>a 5", "<e>a 6", "a 7")
    write_lattice("lat", {(4,): 0})
    write_lattice("lat2", {(5,): 1, (6,): 2, (7,): 3})
    flags = "--predictors fst,fst --fst_path lat --fst_path2 lat2 --decoder multisegbeam"
    flags += f" --postprocessing word {EXHAUSTIVE} --multiseg_tokenizations word:9:words,"
    assert abs(sgnmt(f"{flags}mixed:8:mixed")["a",]) == 3
    assert abs(sgnmt(f"{flags}mixed:7:mixed")["a",]) == 1


@pytest.mark.parametrize("flag", ["heuristic_scores_file f", "syntax_tok_grammar false"])
def test_a_flag_that_asks_for_nothing_missing_is_taken(sgnmt, flag):
    scores = random_lattice("lat", [4, 5], 2)
    assert sgnmt(f"--predictors fst --fst_path lat {EXHAUSTIVE} --{flag}") == close_to(scores)


def test_a_model_scores_the_text_of_the_ids_as_decode_does(sgnmt, run):
    sources = (Path(__file__).parents[2] / "examples" / "demo.ja").read_text().splitlines()
    write("src", sources[0])
    write("other", sources[1])
    write("map", "he 4", "is 5", "a 6", "doctor 7", ". 8")
    write_lattice("lat", {(4, 5, 6, 7, 8): 0})
    write("target", "he is a doctor .")

    def direct(model, source):
        flags = f"--predictors nmt:{model} -i {source} -t target --length-penalty 0"
        return float(run("score", *flags.split()).stdout.split("|||")[-1])

    def total(predictor, model):
        flags = (
            "--wmap map --preprocessing word --altsrc_test other --syntax_nonterminal_factor 0.5"
        )
        (score,) = sgnmt(
            f"--predictors fst,{predictor} --fst_path lat --nmt_path {model} {flags} "
            "--max_len_factor 9"
        ).values()
        return score

    assert total("nmt", "demo-plain") == pytest.approx(direct("demo-plain", "src"), abs=1e-3)
    other = pytest.approx(direct("demo-plain", "other"), abs=1e-3)
    assert total("altsrc_nmt", "demo-plain") == other
    assert total("nmt", "demo-derivation") < total("weightnt_nmt", "demo-derivation") < 0

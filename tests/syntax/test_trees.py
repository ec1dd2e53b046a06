import random

import pytest

from wfstdec import read_sentences
from wfstdec.limits import TREE_DEPTH
from wfstdec.syntax.delinearise import delinearise, read_symbols, symbols_text
from wfstdec.syntax.linearise import Symbol, linearise
from wfstdec.syntax.rules import read_rules, rules_text
from wfstdec.syntax.trees import ROOT, Tree, TreeError, parse_tree, read_trees

PHRASES = ["S", "NP", "VP", "X", "UNHEARD", "np"]
TAGS = ["NN", "DT", ".", ",", ":", "-LRB-", "PRP$"]
AWKWARD_WORDS = [*PHRASES[:3], *TAGS[:5], "(", ":-)", "(NP", ";", "→", "a→b", "1\xa0000", "một"]


def random_trees(tags=TAGS, words=AWKWARD_WORDS, phrases=PHRASES, count=300):
    rng = random.Random(0)

    def children(depth):
        return [
            Tree(rng.choice(phrases), children(depth - 1))
            if depth and rng.random() < 0.5
            else Tree(rng.choice(tags), word=rng.choice(words))
            for _ in range(rng.randint(1, 3))
        ]

    return [Tree(ROOT, children(4)) for _ in range(count)]


def printed(tree, form):
    return symbols_text(linearise(tree, form), form)


def chain(depth):
    tree = Tree("NN", word="a")
    for _ in range(depth - 2):
        tree = Tree("NP", [tree])
    return Tree(ROOT, [tree])


@pytest.mark.parametrize(
    "text",
    [
        "(ROOT (S (NP (PRP we)) (VP (VBD won))))",
        "(S (NP (PRP we)) (VP (VBD won)))",
        "(TOP(S(NP(PRP we))(VP(VBD won))))",
        "( (S\n\t(NP-SBJ=2 (PRP we))\n\t(VP (VBD won)\n  (NP-1 (NP (-NONE- *T*-1))))) )",
    ],
)
def test_treebank_dialects_give_one_tree(text):
    ((line, tree),) = read_trees(["", *text.split("\n")])
    assert (line, str(tree)) == (2, "(ROOT (S (NP (PRP we)) (VP (VBD won))))")


@pytest.mark.parametrize(
    ("text", "tagged"),
    [
        (
            "( (IP (NP-SBJ *con*) (C 0) (NUM 0) (CODE <P_2>) (TO *) (V ran)) (ID A,1))",
            "NUM 0 V ran",
        ),
        ("( (METADATA (YEAR 1600)) (IP (NP (NP *T*-1)) (V ran)) (ID A,1))", "V ran"),
        ("( (CP (WNP-1 0) (IP (NP *T*-1) (V ran))))", "V ran"),
        ("( (IP-MAT (CODE VS:I_3) (NP-SBJ *) (V said) (CP (C 0) (V ran))))", "V said V ran"),
        ("( (CODE <TURN>))", "CODE <TURN>"),
        ("( (S (NP (-NONE- *T*-1)) (CD 0) (SYM *)))", "CD 0 SYM *"),
        ("(S (ID card) (CD 0))", "ID card CD 0"),
        ("(S (N học sinh) (V đọc))", "N học N sinh V đọc"),
        (r"(S (L \() (N f\(x\)) (R \)))", "L ( N f(x) R )"),
        (r"(S (N a) (SYM \))", "N a SYM \\"),
        ("(S (N a)\n (NP (SYM \\)))", "N a SYM \\"),
    ],
)
def test_other_tools_trees_give_their_spoken_words(text, tagged, tmp_path):
    ((_, tree),) = read_trees(text.split("\n"))
    assert printed(tree, "pos") == tagged
    (tmp_path / "in.ptb").write_text(f"{text}\n{text}\n")
    assert [sentence.tree for sentence in read_sentences(tmp_path / "in.ptb")] == [tree, tree]


def test_escapes_spell_brackets_in_words_but_not_in_tags():
    tree = parse_tree("(X (-LRB- -LRB-) (NN f-LRB-x-RRB-) (-RRB- -RSB-))")
    assert printed(tree, "pos") == "-LRB- ( NN f(x) -RRB- ]"
    assert printed(tree, "tree") == "(ROOT (X (-LRB- -LRB- ) (NN f-LRB-x-RRB- ) (-RRB- ] ) ) )"


@pytest.mark.parametrize(
    "text",
    [
        "(())",
        "()",
        "(ROOT)",
        "(ROOT ())",
        "( (S (-NONE- *)))",
        "( (CODE <B_1>) (ID A,1))",
        "( (CODE <P_2>))",
    ],
)
def test_a_tree_without_words_is_a_failed_parse(text):
    assert list(read_trees([text])) == [(1, None)]


@pytest.mark.parametrize("form", ["plain", "pos", "tree", "derivation"])
def test_printed_lines_give_back_their_symbols(form):
    for tree in random_trees():
        assert read_symbols(printed(tree, form), form) == linearise(tree, form)


def test_every_whole_form_gives_back_its_tree():
    for tree in [*random_trees(), chain(TREE_DEPTH.value)]:
        assert parse_tree(str(tree)) == tree
        assert read_rules(rules_text(tree)) == tree
        assert delinearise(linearise(tree, "tree"), "tree") == tree
        assert delinearise(linearise(tree, "derivation"), "derivation") == tree


def test_a_given_tag_set_settles_a_derivation():
    tags = ["det", "noun", "NP"]
    for tree in random_trees(tags, [*tags, "np", "."], ["np", "smain", "NN"]):
        symbols = read_symbols(printed(tree, "derivation"), "derivation", tags)
        assert symbols == linearise(tree, "derivation")


@pytest.mark.parametrize(
    "text",
    [
        "(S (NP (PRON I)) (VP (VERB like) (NP (PROPN NASA))) (PUNCT .))",
        "(smain (np (det de) (noun kat)) (verb slaapt))",
        "(S (CODE (NN a)) (CODE <TURN>))",
    ],
)
def test_labels_outside_the_tag_set_are_guessed(text):
    tree = parse_tree(text)
    symbols = read_symbols(printed(tree, "derivation"), "derivation")
    assert delinearise(symbols, "derivation") == tree


@pytest.mark.parametrize("form", ["tree", "derivation"])
def test_a_damaged_sequence_is_refused_or_is_exactly_another_tree(form):
    rng = random.Random(1)
    refusals = 0
    for tree in random_trees():
        symbols = linearise(tree, form)
        position = rng.randrange(len(symbols))
        symbols[position : position + rng.randint(0, 1)] = rng.sample(symbols, rng.randint(0, 2))
        try:
            assert linearise(delinearise(symbols, form), form) == symbols
        except TreeError:
            refusals += 1
    assert refusals > 100


@pytest.mark.parametrize("form", ["tree", "derivation"])
def test_no_proper_prefix_is_a_tree(form):
    for tree in random_trees(count=10):
        symbols = linearise(tree, form)
        for length in range(len(symbols)):
            with pytest.raises(TreeError):
                delinearise(symbols[:length], form)


def test_every_reader_has_the_same_depth_limit():
    tree = chain(TREE_DEPTH.value + 1)
    for read in [
        lambda: parse_tree(str(tree)),
        lambda: parse_tree(str(tree.children[0])),
        lambda: read_rules(rules_text(tree)),
        lambda: delinearise(linearise(tree, "tree"), "tree"),
        lambda: delinearise(linearise(tree, "derivation"), "derivation"),
    ]:
        with pytest.raises(TreeError, match="deeper than the limit"):
            read()


@pytest.mark.parametrize("form", ["plain", "pos"])
def test_flat_forms_have_no_inverse(form):
    with pytest.raises(TreeError, match="holds no tree"):
        delinearise([Symbol("a", is_word=True)], form)

"""Reading CoNLL-U and bracketed trees as sources."""

import re
from pathlib import Path

import pytest
import toy
from samples import GOOD_CONLLU

from wfstdec import Decoder, Sentence, WfstdecError, read_sentences
from wfstdec.models.networks.syntax.features import require
from wfstdec.models.recipe import Recipe


def read(tmp_path, text, name="in.conllu"):
    (tmp_path / name).write_bytes(text.encode(errors="surrogateescape"))
    return list(read_sentences(tmp_path / name))


@pytest.mark.parametrize(
    "text",
    [
        GOOD_CONLLU,
        "\ufeff" + GOOD_CONLLU.replace("\n", "\r\n"),
        "\n\n" + GOOD_CONLLU + " \n\n# the end\n",
        GOOD_CONLLU.rstrip(),
        GOOD_CONLLU.replace("\n", "\r"),
        GOOD_CONLLU.replace("# text = Vámonos al mar.\n", ""),
    ],
    ids=["clean", "windows", "blank rows", "no last newline", "CR", "no text"],
)
def test_multiword_tokens_empty_nodes_and_comments(tmp_path, text):
    (sentence,) = read(tmp_path, text)
    assert sentence.text == "Vámonos al mar."
    assert sentence.words == ["Vamos", "nos", "a", "el", "mar", "."]
    assert sentence.heads == [0, 1, 5, 5, 1, 1]
    assert sentence.columns["feats"][:2] == ["Mood=Imp", "_"]


@pytest.mark.parametrize(
    ("old", "new", "line", "reason"),
    [
        ("1\tobl", "4\tobl", 10, "cycle"),
        ("0\troot", "2\troot", 4, "no root"),
        ("1\tobl", "0\tobl", 10, "second root"),
        ("1\tobl", "9\tobl", 10, "not one of the 6 words"),
        ("1\tobl", "x\tobl", 10, "head"),
        ("1\tobl", "_\tobl", 10, "no head"),
        ("al mar.", "al río.", 3, "do not spell"),
        ("\tADP", "", 8, "10 columns"),
        ("5\tmar", "7\tmar", 10, "expected word 5"),
        ("\tADP", "\tAD\udcff", 8, "UTF-8"),
    ],
)
def test_a_bad_sentence_names_its_line_and_spoils_no_other(tmp_path, old, new, line, reason):
    bad, good = read(tmp_path, f"{GOOD_CONLLU.replace(old, new)}\n{GOOD_CONLLU}")
    assert re.search(rf"in\.conllu, line {line}: .*{reason}", bad.error)
    assert good.error is None


def test_only_space_after_no_glues_words(tmp_path):
    notes = ["CorrectSpaceAfter=No", "Gloss=a  b|SpaceAfter=No", "_"]
    rows = [f"{n}\tw{n}" + "\t_" * 7 + f"\t{note}\n" for n, note in enumerate(notes, 1)]
    (sentence,) = read(tmp_path, "".join(rows))
    assert (sentence.error, sentence.text) == (None, "w1 w2w3")


def test_a_bad_tree_spoils_no_other(tmp_path):
    text = "( (S (NP (NN a))\n     (VB b)) )\n(ROOT (S (NN c)\n(ROOT (NN d))\n(())\n(X (NN e))"
    sentences = read(tmp_path, text, "in.mrg")
    assert [each.text for each in sentences] == ["a b", "", "d", "", "e"]
    assert "in.mrg, line 3" in sentences[1].error


@pytest.mark.parametrize("more", [0, 1200])
def test_trees_on_a_line_each_keep_their_lines(tmp_path, more):
    text = "(S (NN a))\n\n(S (NN b)\n\n(SQ (NN c))\n\ufeff" + "(S (NN d))\n" * (1 + more)
    sentences = read(tmp_path, text, "in.ptb")
    assert [each.text for each in sentences] == ["a", "", "", "", "c", *"d" * (1 + more)]
    assert [n for n, each in enumerate(sentences, 1) if each.error] == [3]


def test_blank_lines_only_separate_trees_that_span_lines(tmp_path):
    text = "(S (NN a))\n\n(S\n(NN b)\n\n(NN c))\n\n\n(S (NN d))\n\n"
    assert [each.text for each in read(tmp_path, text, "in.ptb")] == ["a", "b c", "d"]


def test_a_blank_sentence_of_conllu_gives_a_blank_line(run, toy_model, tmp_path):
    placeholder = "1\t_\t_\t_\t_\t_\t0\troot\t_\t_\n"
    read(tmp_path, f"{GOOD_CONLLU}\n# text =\n\n{placeholder}\n\ufeff{GOOD_CONLLU}")
    printed = run("decode", "--predictors", toy_model("plain"), "-i", tmp_path / "in.conllu").stdout
    assert [bool(line) for line in printed.splitlines()] == [True, False, False, True]
    assert "no words" in read(tmp_path, "# text = lost\n")[0].error


def test_a_tokenizers_conllu_has_no_factors(tmp_path):
    tagged, bare = read(tmp_path, f"{GOOD_CONLLU}\n1\tmar" + "\t_" * 8)
    require(tagged, ["xpos"])
    with pytest.raises(WfstdecError, match="column lemma"):
        require(bare, ["lemma"])


def test_decoding_goes_on_past_a_bad_sentence_and_training_stops(run, toy_model, tmp_path):
    read(tmp_path, f"{GOOD_CONLLU}\n{GOOD_CONLLU.replace('0', '2')}\n{GOOD_CONLLU}")
    command = "decode", "--predictors", toy_model("plain"), "-i", tmp_path / "in.conllu"
    result = run(*command, status=3)
    assert [bool(line) for line in result.stdout.splitlines()] == [True, False, True]
    assert "in.conllu, line 16: the sentence has no root" in result.stderr
    toy.write_lines(tmp_path / "train.tgt", "abc")
    tables = {"source": {"train": "in.conllu", "dev": "in.conllu"}, "target": {"dev": "train.tgt"}}
    with pytest.raises(WfstdecError, match=r"in\.conllu, line 16"):
        toy.train(tmp_path, tmp_path / "model", **tables)


def test_a_model_with_no_syntax_reads_the_text(toy_model, toy_lines):
    decoder = Decoder(toy_model("plain"))
    sentences = [Sentence(["other"], text=line) for line in toy_lines]
    assert decoder.decode(sentences) == decoder.decode(toy_lines)


@pytest.mark.parametrize(
    ("name", "key", "message"),
    [
        ("transformer", "syntax.encoder=gcn", "reads annotation"),
        ("transformer", "syntax.control=dummy", "nothing to replace"),
        ("transformer", "syntax.coverage=plain", 'model.kind = "rnn"'),
        ("transformer", "syntax.tag_decoder=true", "needs tags"),
        ("rnn", "syntax.coverage=tree", "tree coverage needs"),
        ("gcn", "syntax.parent_head_layer=0", "Transformer"),
        ("gcn", "syntax.encoder=tree-gru", 'format = "ptb"'),
        ("parent-head", "syntax.parent_head_layer=2", "counts from 0"),
        ("lemma", "target.tag_column=pos", "tag_column is one of"),
    ],
)
def test_parts_that_do_not_fit_are_named(name, key, message):
    with pytest.raises(WfstdecError, match=message):
        Recipe.load(Path(f"enja/lecture-{name}"), [key])


def test_real_treebanks_are_read_whole(shared_data):
    folder = shared_data / "treebanks"
    paths = [path for end in ("conllu", "ptb", "mrg") for path in folder.glob(f"*/*.{end}")]
    assert len(paths) > 10
    for path in paths:
        sentences, text = list(read_sentences(path)), path.read_text()
        assert [each.error for each in sentences if each.error] == []
        pattern = r"^\d+\t" if path.suffix == ".conllu" else r"\((?!-NONE-)[^()\s]+ [^()\s]+\)"
        assert sum(len(each.words) for each in sentences) == len(re.findall(pattern, text, re.M))

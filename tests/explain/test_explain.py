"""The page shows the search that `decode` runs, with the scores that `score` gives."""

import itertools
import re
from functools import cache

import pytest
import torch
import toy
from explaining import GARDEN_PATH, OUTPUT, PLAIN, SOURCE, SYNTAX, Listed, Parsed, decoder_of

from wfstdec import Decoder, Vocabulary
from wfstdec.errors import WfstdecError
from wfstdec.explain import alignment, trees
from wfstdec.explain.beam_view import Detail, beam_view
from wfstdec.explain.finished_view import finished_rows
from wfstdec.explain.page import explain
from wfstdec.explain.recording import record
from wfstdec.syntax.trees import parse_tree


@cache
def recorded():
    return record(decoder_of(f"{PLAIN},{SYNTAX},wellformed"), SOURCE)


def test_a_list_is_explained_with_no_model(tmp_path):
    toy.write_lines(tmp_path / "list", ["0 ||| a b ||| x ||| -1", "0 ||| a c ||| x ||| -2"])
    page = explain(Decoder(f"nbest:{tmp_path / 'list'}"), None, reference="a c")
    assert (Parsed(page.html).texts["output"], page.verdict.kind) == ("a b", "model")


@pytest.mark.parametrize(
    "predictors",
    [
        f"{PLAIN},{SYNTAX},wellformed",
        f"{SYNTAX},{PLAIN},wellformed,wc",
        f"{PLAIN},{SYNTAX},regex:.*☃.*",
    ],
)
@pytest.mark.slow
def test_the_page_shows_what_decode_and_score_give(predictors):
    decoder, reference = decoder_of(predictors), "he ☃" if "☃" in predictors else "he was ."
    ((best,),) = (result.hypotheses for result in decoder.decode([SOURCE]))
    ((scored,),) = (result.hypotheses for result in decoder.score([SOURCE], [reference]))
    page = explain(decoder, SOURCE, reference=reference, attention=False)
    parsed = Parsed(page.html)
    *tokens, end = parsed.marked("output")
    assert parsed.texts["output"] == best.text
    assert end["score"] == pytest.approx(best.score)
    if "☃" not in predictors:
        assert [node["token"] for node in tokens] == next(iter(best.predictors.values())).tokens
        assert f"{scored.score:.3f} against {best.score:.3f}" in page.verdict.summary
    assert page.verdict.kind == ("search" if scored.score > best.score else "model")
    for before, step in zip([[], *parsed.steps], parsed.steps, strict=False):
        for node in step:
            total = before[node["parent"]]["total"] if before else 0
            assert node["total"] == pytest.approx(total + sum(node["parts"]), abs=0.01)
    assert any(node["inner"] for node in tokens) == predictors.startswith(PLAIN)


@torch.inference_mode()
def test_an_inner_path_has_the_score_that_its_model_gives_it():
    decoder = decoder_of(f"{PLAIN},{SYNTAX},wellformed")
    view = beam_view(recorded(), None, None, Detail(hypotheses=1, paths=8))
    node = view["steps"][1]["nodes"][0]
    model = decoder._system.groups[1].ensemble.members[0].predictor
    (beam,) = node["inner"]
    assert len(beam["paths"]) >= 2
    for path in beam["paths"]:
        ids = [model.vocabulary.ids[token] for token in path["tokens"]]
        read = torch.tensor([model.model.encode_annotated(SOURCE).ids])
        network = model.model.network
        states = network(read, read >= 0, torch.tensor([[model.vocabulary.eos, *ids[:-1]]]))
        own = network.logits(states)[0].log_softmax(1)[range(len(ids)), ids].sum().item()
        assert path["score"] == pytest.approx(own, abs=0.01)


@torch.inference_mode()
def test_token_scores_add_up_to_each_predictors_score():
    search = recorded()
    rows = alignment.rows_of(search, search.winner)
    assert [row.name for row in rows] == ["plain", "syntax"]
    for row in rows:
        assert sum(row.scores) == pytest.approx(search.output.predictors[row.name].score, abs=1e-3)


def test_tokens_stand_under_the_text_that_they_spell():
    def row(*tokens):
        pieces = [token for token in tokens if token not in ("(X", ")", "<unk>")]
        vocabulary = Vocabulary.of_pieces(pieces, ["(X", ")"])
        ids = [*map(vocabulary.ids.get, tokens), vocabulary.eos]
        return alignment.Row("", vocabulary, ids, [0.0] * len(ids))

    rows = row("▁Do", "ctor", "▁é", "s"), row("(X", "▁doc", "tor", ")", "<unk>", "s")
    columns = alignment.columns_of("Doctor és", rows)
    assert [(c.text, *([t.name for t in cell] for cell in c.cells)) for c in columns] == [
        ("Doctor", ["▁Do", "ctor"], ["(X", "▁doc", "tor", ")"]),
        ("é", ["▁é"], ["<unk>"]),
        ("s", ["s"], ["s"]),
        ("", ["</s>"], ["</s>"]),
    ]


def test_a_drawn_tree_has_its_words_in_order_and_no_labels_that_touch():
    tree = parse_tree("(S (A-VERY-LONG (X a)) (LONGLONGLONG (Y 医者医者) (Z c)) (. .))")
    drawing = trees.draw(tree)
    labels = sorted(drawing.labels, key=lambda label: (label.y, label.x))
    assert [label.text for label in labels if label.kind == "word"] == tree.words()
    assert len(drawing.edges) == len(labels) - 1
    for left, right in itertools.pairwise(labels):
        assert left.y < right.y or right.x - left.x > 4 * (len(left.text) + len(right.text))


def test_the_page_names_its_models_its_terms_and_who_has_met_them(tmp_path):
    (tmp_path / "terms").write_text("doctor\tgood|fine\n")
    (tmp_path / "ban").write_text("teacher\n")
    decoder = Decoder(f"nmt:demo-plain,terms:{tmp_path / 'terms'},ban:{tmp_path / 'ban'}")
    parsed = Parsed(explain(decoder, SOURCE, attention=False).html)
    assert "nmt:demo-plain" in parsed.text_of('<table id="predictors"', "</table>")
    assert parsed.text_of('<dd id="required"', "</dd>") == "doctor fine | good"
    assert parsed.text_of('<dd id="banned"', "</dd>") == "teacher"
    assert "constraints" in parsed.texts["ranking"]

    terms = [{"doctor"}, {"fine", "good"}]
    texts = [""]
    seen = set()
    for step in parsed.steps:
        texts = [texts[node["parent"] or 0] + node["token"].replace("▁", " ") for node in step]
        for node, text in zip(step, texts, strict=True):
            words = set(re.findall(r"\w+", text.removesuffix("</s>")))
            assert node["met"] == [index for index, term in enumerate(terms) if term & words]
            seen.add(len(node["met"]))
    assert seen == {0, 1, 2}


@pytest.mark.parametrize("predictors", [f"{PLAIN},{SYNTAX}", f"{SYNTAX},{PLAIN}"])
def test_a_tree_has_the_characters_that_its_model_lacks(predictors):
    decoder = Decoder(f"{predictors},wellformed,regex:Tom is \\.", beam=2, inner_beam=2)
    html = explain(decoder, SOURCE, reference="Tom is .", attention=False).html
    words = re.findall(r'<text class="word"[^>]*>(.*?)<', html[html.index('id="trees"') :])
    assert words[:3] == ["Tom", "is", "."]


@torch.inference_mode()
def test_finished_hypotheses_with_one_text_show_how_their_trees_differ():
    decoder = Decoder(f"{SYNTAX},wellformed,regex:he is a doctor \\.", search="beam", beam=4)
    first, *others = finished_rows(record(decoder, SOURCE), 4)
    assert others and not first.note
    for row in others:
        assert row.note == "the text of #1, with another tree"
        assert row.trees[0].drawing.brackets != first.trees[0].drawing.brackets
        assert {token.differs for token in row.tokens["syntax"]} == {True, False}


def test_an_output_that_was_scored_outside_the_beam_has_its_own_tokens(tmp_path):
    toy.write_lines(tmp_path / "list", ["0 ||| a c ||| x ||| 0", "0 ||| b ||| x ||| 0"])
    predictors = [Listed(GARDEN_PATH), f"nbest:{tmp_path / 'list'}"]
    decoder = Decoder(predictors, search="greedy", length_penalty=0)
    html = explain(decoder, "x").html
    parsed = Parsed(html)
    assert parsed.texts["output"] == "b"
    assert re.findall(r'class="token h\d">(.*?)<', html) == ["b", "&lt;/s&gt;"]
    assert "not this beam's best" in html


def test_markup_in_the_input_stays_text():
    attack = "</script><script>alert(1)</script><!--<img src=x onerror='alert(\"&amp;\")'>{{7*7}}"
    table = {"": {"<b>": 1}}
    harmless, parsed = (
        Parsed(explain(Decoder(Listed(table)), text, reference=f"<b> {text}").html)
        for text in ("x", attack)
    )
    assert (parsed.texts["source"], parsed.texts["reference"]) == (attack, f"<b> {attack}")
    assert parsed.texts["output"] == parsed.marked("output")[0]["token"] == "<b>"
    assert {tag for tag, _ in parsed.elements} == {tag for tag, _ in harmless.elements}
    assert [tag for tag, _ in parsed.elements].count("script") == 2
    assert "<" not in parsed.texts["data"]
    for _, attributes in parsed.elements:
        assert "src" not in attributes and attributes.get("href", "#").startswith("#")
        assert not any(name.startswith("on") for name in attributes)


def test_a_page_gives_up_detail_to_fit_its_size():
    endless = {" ".join("a" * n): {"a": 0.5, "b": 0.3, "c": 0.2} for n in range(30)}
    decoder = Decoder([Listed(endless), "regex:a( [abc]){25}"], beam=10, max_length=30)
    whole = explain(decoder, "x").html
    cut = explain(decoder, "x", max_bytes=len(whole.encode()) - 1).html
    assert len(cut) < len(whole)
    assert [node["token"] for node in Parsed(cut).marked("output")] == [
        node["token"] for node in Parsed(whole).marked("output")
    ]
    with pytest.raises(WfstdecError, match="raise --max-size"):
        explain(decoder, "x", max_bytes=1000)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy.write_lines(tmp_path / "source", ["猫です。", SOURCE])
    toy.write_lines(tmp_path / "target", ["it is a cat .", "he is a teacher ."])
    toy.write_lines(tmp_path / "terms", ["cat", "teacher"])
    return tmp_path


def test_a_line_of_a_file_keeps_its_number_and_a_configs_output_is_left_alone(run, files):
    config = [f'predictors = "{PLAIN},terms:terms"', 'input = "source"', 'output = "decoded"']
    toy.write_lines(files / "job.toml", config)
    run("decode", "--config", "job.toml")
    result = run("explain", "--config", "job.toml", "--line", 2, "-r", "target")
    texts = Parsed(result.stdout).texts
    assert (texts["source"], texts["reference"]) == (SOURCE, "he is a teacher .")
    assert texts["output"] == (files / "decoded").read_text().splitlines()[1]


def test_a_search_that_finds_nothing_still_has_a_page(run, files):
    flags = "--predictors", f"{PLAIN},regex:a b c d", "--max-length", 3, "-o", "page.html"
    assert "no output" in run("explain", SOURCE, *flags, status=3).stderr
    assert "output" not in Parsed((files / "page.html").read_text()).texts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-i", "source"], "source has 2 lines: choose one with --line"),
        (["-i", "source", "--line", 3], "there is no line 3"),
        (["-i", "source", "--line", 1, "-o", "source"], "also an input"),
        ([SOURCE, "-r", "target", "--line", 1, "-o", "target"], "also an input"),
        ([SOURCE, "-r", "target", "--reference", "a"], "exclude each other"),
        ([SOURCE, "--reference", "(S", "--from", "ptb"], "the reference: "),
        ([SOURCE, "--reference", "\udcff"], "not valid UTF-8"),
        ([SOURCE, "--max-size", "nan"], "--max-size"),
        ([SOURCE, "--config", "exact.toml"], "the exact search has none"),
        ([" "], "blank"),
    ],
)
def test_bad_input_is_refused(refused, files, arguments, message):
    (files / "exact.toml").write_text('search = "exact"')
    before = {path: path.read_bytes() for path in files.iterdir()}
    assert message in refused("explain", "--predictors", PLAIN, *arguments)
    assert {path: path.read_bytes() for path in files.iterdir()} == before


def test_a_line_that_split_sentences_would_split_is_refused(run, refused, files):
    toy.write_lines(files / "job.toml", [f'predictors = "{PLAIN}"', 'split_sentences = "ja"'])
    assert "makes 2 searches" in refused("explain", "--config", "job.toml", f"猫です。{SOURCE}")
    assert Parsed(run("explain", "--config", "job.toml", SOURCE).stdout).texts["output"] == OUTPUT


def test_a_configs_mbr_is_not_ignored_in_silence(run, files, caplog):
    toy.write_lines(files / "job.toml", [f'predictors = "{PLAIN}"', 'select = "mbr"'])
    run("explain", "--config", "job.toml", SOURCE)
    assert "select=mbr" in caplog.text

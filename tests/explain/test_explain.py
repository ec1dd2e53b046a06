"""The page shows the search that `decode` runs, and its verdicts agree with `score`."""

import base64
import itertools
import json
import math
from functools import cache
from html.parser import HTMLParser

import pytest
import torch
import toy
from torch.nn import functional as F

from wfstdec import Decoder, PrefixPredictor, Vocabulary
from wfstdec.core.protocol import Source
from wfstdec.errors import WfstdecError
from wfstdec.explain import alignment, tree_drawing
from wfstdec.explain.attention_view import attention_view
from wfstdec.explain.beam_view import Detail, beam_view
from wfstdec.explain.page import explain
from wfstdec.explain.recording import record
from wfstdec.explain.reference import follow
from wfstdec.explain.verdict import judge
from wfstdec.models.folder import TranslationModel
from wfstdec.models.recipe import RnnShape
from wfstdec.predictors.attention_maps import CROSS, DECODER, ENCODER, AttentionReader, Maps
from wfstdec.predictors.nmt import Nmt
from wfstdec.syntax.trees import parse_tree

SOURCE, OUTPUT = "彼は医者です。", "he is a doctor ."
PLAIN, SYNTAX = "plain=nmt:demo-plain", "syntax=nmt:demo-derivation"


class Parsed(HTMLParser):
    """A page's elements, the text of those that have an id, and its data."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.texts, self._open = [], {}, None
        self.feed(html)
        self.data = json.loads(self.texts["data"])
        self.steps = [step["nodes"] for step in self.data["beam"]["steps"]]

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._open = dict(attributes).get("id")

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, text):
        self.texts[self._open] = self.texts.get(self._open, "") + text

    def marked(self, mark):
        return [node for step in self.steps for node in step if mark in node["marks"]]


class Listed(PrefixPredictor):
    """Gives the next word's probabilities after each prefix, and otherwise ends."""

    def __init__(self, table):
        self.vocabulary, self._table = Vocabulary.of_words(["a", "b", "c", "<b>"]), table

    def log_probs(self, source, prefix):
        own = self._table.get(" ".join(self.vocabulary.tokens[t] for t in prefix), {"</s>": 1})
        return [math.log(own.get(token, 1e-9)) for token in self.vocabulary.tokens]

    def encode(self, text):
        return [self.vocabulary.ids.get(word, self.vocabulary.unk) for word in text.split()]


# The best output is `b`, and a greedy search takes `a`.
GARDEN_PATH = {"": {"a": 0.5, "b": 0.4, "c": 0.1}, "a": {"a": 0.4, "b": 0.35, "c": 0.25}}


def verdict_of(reference, table=GARDEN_PATH, others=(), **options):
    decoder = Decoder([Listed(table), *others], **{"length_penalty": 0, "beam": 1} | options)
    return explain(decoder, "x", reference=reference).verdict


@cache
def decoder_of(predictors):
    return Decoder(predictors, beam=2, inner_beam=2, max_length=8, max_nonterminals=8)


@cache
def recorded():
    return record(decoder_of(f"{PLAIN},{SYNTAX},wellformed"), SOURCE)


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
    assert verdict_of("a éé b ö", table, ["regex:a (éé b .|b)"], beam=4).kind == "model"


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
    view = beam_view(recorded(), None, None, Detail(places=1, paths=8))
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


def test_with_syntax_outside_another_tree_is_not_the_reference():
    decoder = decoder_of(f"{SYNTAX},{PLAIN},wellformed,wc")
    tree = "(ROOT (S (NP (NN he)) (VP (VBZ is) (NP (DT a) (NN doctor))) (. .)))"
    with torch.inference_mode():
        search = record(decoder, SOURCE)
        as_tree = judge(search, follow(search, tree, "ptb"))
        as_text = judge(search, follow(search, OUTPUT, "plain"))
    assert (as_tree.kind, as_text.kind) == ("model", "match")
    assert "another tree" in as_tree.details[1]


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
    drawing = tree_drawing.draw(tree)
    labels = sorted(drawing.labels, key=lambda label: (label.y, label.x))
    assert [label.text for label in labels if label.kind == "word"] == tree.words()
    assert len(drawing.edges) == len(labels) - 1
    for left, right in itertools.pairwise(labels):
        assert left.y < right.y or right.x - left.x > 4 * (len(left.text) + len(right.text))


def test_transformer_maps_are_the_weights_that_pytorch_mixes_by(monkeypatch):
    model = decoder_of(f"{PLAIN},{SYNTAX},wellformed")._system.members[0].predictor
    expected, attend = [], F.scaled_dot_product_attention

    def spy(query, key, value, *others, **keys):
        identity = torch.eye(key.shape[2]).expand(*key.shape[:2], -1, -1)
        expected.append(attend(query, key, identity, *others, **keys)[0])
        return attend(query, key, value, *others, **keys)

    monkeypatch.setattr(F, "scaled_dot_product_attention", spy)
    maps = {m.kind: m for m in AttentionReader(model).maps(Source(SOURCE), model.encode(OUTPUT))}
    pairs = zip(maps[DECODER].layers, maps[CROSS].layers, strict=True)
    torch.testing.assert_close([*maps[ENCODER].layers, *(w for p in pairs for w in p)], expected)
    assert all(m.layers[0].shape[1:] == (len(m.rows), len(m.columns)) for m in maps.values())


def test_rnn_maps_mix_the_context_that_the_decoder_reads():
    demo = decoder_of(f"{PLAIN},{SYNTAX},wellformed")._system.members[0].predictor.model
    torch.manual_seed(0)
    config = demo.config.model_copy(update={"model": RnnShape(kind="rnn", embedding=8, hidden=8)})
    model = Nmt(TranslationModel(config, demo.source, demo.target.subwords))
    network, ids, contexts = model.model.network.eval(), model.encode(OUTPUT), []
    (maps,) = AttentionReader(model).maps(Source(SOURCE), ids)
    network.read_context.register_forward_pre_hook(lambda _, inputs: contexts.append(inputs[0]))
    read = torch.tensor([demo.encode_annotated(SOURCE).ids])
    network(read, read >= 0, torch.tensor([[model.vocabulary.eos, *ids]]))
    values = network.encode(read, read >= 0)[0].values[0]
    torch.testing.assert_close(maps.layers[0][0] @ values, torch.cat(contexts))


@pytest.mark.parametrize("name", ["t5", "gpt2", "mamba"])
@pytest.mark.slow
def test_a_pretrained_model_with_another_tokenizer(name, tmp_path):
    import checkpoints

    tokenizer = checkpoints.tokenizer("byte_level")
    network = checkpoints.save(tmp_path, name, tokenizer)
    decoder = Decoder([Listed(GARDEN_PATH), f"hf:{tmp_path}"], weights=[1, 0.01], beam=2)
    html = explain(decoder, "a cat", reference="a c").html
    parsed = Parsed(html)
    assert parsed.marked("output")[0]["inner"][0]["paths"]
    if name == "mamba":
        assert "gives no attention weights for a mamba model" in html
        return
    tokens = decoder.decode(["a cat"])[0].hypotheses[0].predictors["hf"].tokens
    ids = tokenizer.convert_tokens_to_ids(tokens)
    network = type(network).from_pretrained(tmp_path, attn_implementation="eager")
    if name == "t5":
        inputs = tokenizer("a cat", return_tensors="pt").input_ids, None, torch.tensor([[1, *ids]])
        expected = network(*inputs, output_attentions=True).cross_attentions
    else:
        expected = network(torch.tensor([[0, *ids]]), output_attentions=True).attentions
    view = parsed.data["attention"][0]
    assert view["rows"] == [*tokens, "</s>"]
    for layer, weights in zip(view["layers"], expected, strict=True):
        levels = torch.tensor(list(base64.b64decode(layer["weights"])))
        torch.testing.assert_close((levels / 255) ** 2, weights.flatten(), atol=0.005, rtol=0)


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


@pytest.mark.parametrize(
    ("room", "note"), [(10**5, ""), (10**4, "heads, to"), (3500, "layer 3 on"), (900, "left out")]
)
def test_attention_is_averaged_and_then_cut_to_fit(room, note):
    maps = Maps(CROSS, ["a"] * 30, ["b"] * 30, [torch.full((8, 30, 30), 1 / 30)] * 4)
    views, notes = attention_view({"nmt": [maps]}, room)
    assert len(json.dumps(views)) <= room
    assert note in "".join(notes) and bool(note) == bool(notes)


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

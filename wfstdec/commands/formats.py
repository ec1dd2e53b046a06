"""The output formats: `text`, `nbest` and `jsonl`."""

import json
from dataclasses import asdict, replace

from wfstdec.core.results import Hypothesis, Result
from wfstdec.syntax.trees import ROOT, Tree

# JSON allows these raw, but many readers take them for line ends.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_IF_ASKED_FOR = ("proven", "alignment", "token_scores")


def format_result(result: Result, form: str, trees: bool) -> list[str]:
    """The lines that stand for one input line."""
    if form == "jsonl":
        record = asdict(replace(result, lattice=None))
        del record["lattice"]
        for hypothesis in record["hypotheses"]:
            if not trees:
                del hypothesis["tree"]
            for fields in (hypothesis, *hypothesis["predictors"].values()):
                for name in _IF_ASKED_FOR:
                    if fields.get(name, ()) is None:
                        del fields[name]
        return [json.dumps(record, ensure_ascii=False).translate(_LINE_BREAKS)]
    if form == "nbest":
        return [_moses_line(result.id, hypothesis, trees) for hypothesis in result.hypotheses]
    return [_printed(result.hypotheses[0], trees) if result.hypotheses else ""]


def escaped_field(text: str) -> str:
    return text.replace("|||", "&#124;" * 3)


def _moses_line(number: int, hypothesis: Hypothesis, trees: bool) -> str:
    text = escaped_field(_printed(hypothesis, trees))
    features = " ".join(f"{name}= {own.score:.6f}" for name, own in hypothesis.predictors.items())
    return f"{number} ||| {text} ||| {features} ||| {hypothesis.score:.6f}"


def _printed(hypothesis: Hypothesis, trees: bool) -> str:
    if not trees or not hypothesis.text:
        return hypothesis.text
    words = [Tree("X", word=word) for word in hypothesis.text.split(" ")]
    return hypothesis.tree or str(Tree(ROOT, words))

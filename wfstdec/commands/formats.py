"""The output formats: `text`, `nbest` and `jsonl`."""

import json
from dataclasses import asdict, replace

from wfstdec.core.results import Hypothesis, Result
from wfstdec.syntax.trees import ROOT, Tree

# JSON allows these raw, but many readers take them for line ends.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
# These are left out of a record unless they were asked for.
_OPTIONAL_FIELDS = ("proven", "alignment", "token_scores")


def format_result(result: Result, form: str, trees: bool) -> list[str]:
    """Returns the output lines for one input line."""
    if form == "jsonl":
        return [_json_line(result, trees)]
    if form == "nbest":
        return [_moses_line(result.id, hypothesis, trees) for hypothesis in result.hypotheses]
    return [_printed(result.hypotheses[0], trees) if result.hypotheses else ""]


def escaped_field(text: str) -> str:
    return text.replace("|||", "&#124;" * 3)


def _json_line(result: Result, trees: bool) -> str:
    record = asdict(replace(result, lattice=None))
    del record["lattice"]
    for hypothesis in record["hypotheses"]:
        if not trees:
            del hypothesis["tree"]
        for fields in (hypothesis, *hypothesis["predictors"].values()):
            for name in _OPTIONAL_FIELDS:
                if name in fields and fields[name] is None:
                    del fields[name]
    return json.dumps(record, ensure_ascii=False).translate(_LINE_BREAKS)


def _moses_line(number: int, hypothesis: Hypothesis, trees: bool) -> str:
    text = escaped_field(_printed(hypothesis, trees))
    features = " ".join(f"{name}= {part.score:.6f}" for name, part in hypothesis.predictors.items())
    return f"{number} ||| {text} ||| {features} ||| {hypothesis.score:.6f}"


def _printed(hypothesis: Hypothesis, trees: bool) -> str:
    if not trees or not hypothesis.text:
        return hypothesis.text
    # An output with no valid tree is printed as a flat one, so that every line can be parsed.
    words = [Tree("X", word=word) for word in hypothesis.text.split(" ")]
    return hypothesis.tree or str(Tree(ROOT, words))

"""Gathers the views of one search into a page that fits a given size."""

import base64
import hashlib
import math
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import torch
from markupsafe import Markup

from wfstdec.core.results import Hypothesis
from wfstdec.decoding.decoder import Decoder
from wfstdec.decoding.targets import TargetForm
from wfstdec.decoding.tasks import Input
from wfstdec.errors import WfstdecError
from wfstdec.explain import alignment, tree_drawing
from wfstdec.explain.attention_view import attention_view
from wfstdec.explain.beam_view import Detail, beam_view
from wfstdec.explain.recording import Reading, Recording, record
from wfstdec.explain.reference import follow
from wfstdec.explain.verdict import Verdict, judge
from wfstdec.predictors.attention_maps import AttentionReader, Maps
from wfstdec.predictors.neural import Model
from wfstdec.syntax.trees import TreeError
from wfstdec.text.inflection import InflectedVocabulary

_DETAILS = Detail(12, 8), Detail(4, 4), Detail(2, 1), Detail(0, 0)
_MOST_FINISHED = 12
_LEAST_SHOWN = 0.005
# With attention to show, the rest gives up detail until it takes no more than this of the page.
_SHARE_BEFORE_ATTENTION = 0.6
_SCRIPTS = "common.js", "beam.js", "attention.js"


class Page(NamedTuple):
    html: str
    verdict: Verdict | None
    error: str | None  # if the search found nothing


def explain(
    decoder: Decoder,
    line: Input,
    number: int = 0,
    *,
    reference: str | None = None,
    form: TargetForm = "plain",
    attention: bool = True,
    max_bytes: int = 5_000_000,
) -> Page:
    """The page for input line `number` (0-based)."""
    with torch.inference_mode():
        search = record(decoder, line, number)
        followed = None if reference is None else follow(search, reference, form)
        verdict = judge(search, followed) if followed else None
        readings = {"Output": search.winner, "Reference": followed and followed.reading}
        if verdict and verdict.kind == "match" and not verdict.details:
            del readings["Reference"]
        shown = {title: reading for title, reading in readings.items() if reading}
        models, notes = _attention(search) if attention else ({}, ["Left out by --no-attention."])
        predictors = _predictors(search, shown)
        context = {
            "search": search,
            "reference": followed,
            "verdict": verdict,
            "predictors": predictors,
            "costs": _transducer_costs(search, list(shown.values()), predictors),
            "alignments": {title: _alignment(search, each) for title, each in shown.items()},
            "trees": [
                tree for title, each in shown.items() for tree in _trees(search, title, each)
            ],
            "finished": _finished(search),
            "attention": [],
            "attention_notes": notes,
        }
        for detail in _DETAILS:
            context["beam"] = beam_view(search, followed, verdict and verdict.fall, detail)
            size = len(_render(context).encode())
            if size <= max_bytes * (_SHARE_BEFORE_ATTENTION if models else 1):
                break
    views, cuts = attention_view(models, max_bytes - size - 2000)
    html = _render(context | {"attention": views, "attention_notes": notes + cuts})
    if (size := len(html.encode())) > max_bytes:
        least = math.ceil(size / 1e4) / 100
        raise WfstdecError(
            f"the page takes {least} MB even with the least detail: raise --max-size"
        )
    return Page(html, verdict, search.error)


def _predictors(search: Recording, readings: dict[str, Reading]) -> list[dict[str, Any]]:
    """A row for each: `gain` is what it adds to the reference's score, less the output's."""
    system, rows = search.system, []
    members = {member.name: member for member in system.members}
    weights = {member.name: member.weight for member in system.members}
    weights |= {member.name: member.weight for member in system.texts}
    roles = {member.name: "text" for member in system.texts}
    for group in reversed(system.groups):
        role = "external" if group is system.groups[0] else "internal"
        role += f", {group.syntax.form}" if group.syntax else ""
        roles |= {member.name: role for member in group.ensemble.members}
    for name in system.names:
        factor = members[name].nonterminal_factor if name in members else 1.0
        scores = [each.hypothesis.predictors[name].score for each in readings.values()]
        row = {"name": name, "role": roles[name], "weight": weights[name], "factor": factor}
        row["scores"] = scores
        if len(readings) == 2:
            before, after = (_share(search, each, name, factor) for each in readings.values())
            row["gain"] = weights[name] * (after - before)
        rows.append(row)
    return rows


def _transducer_costs(
    search: Recording, readings: list[Reading], rows: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """A row for what the predictors' own scores leave of the totals, if they leave anything."""
    if not any(
        group.mapping or isinstance(group.ensemble.vocabulary, InflectedVocabulary)
        for group in search.system.groups
    ):
        return []
    shares, scores = [], []
    for each in readings:
        parts = (row["weight"] * _share(search, each, row["name"], row["factor"]) for row in rows)
        shares.append(each.hypothesis.score - sum(parts))
        scores.append(shares[-1] * _length(search, each) ** search.options.length_penalty)
    row = {"name": "transducers", "role": "weighted", "weight": 1, "factor": 1, "scores": scores}
    if len(shares) == 2:
        row["gain"] = shares[1] - shares[0]
    return [row] if any(abs(score) >= _LEAST_SHOWN for score in scores) else []


def _share(search: Recording, reading: Reading, name: str, factor: float) -> float:
    """A predictor's part of a hypothesis's score, at weight 1."""
    total = reading.hypothesis.predictors[name].score
    for row in alignment.rows_of(search, reading) if factor != 1 else ():
        steps = zip(row.ids, row.scores, strict=True) if row.name == name else ()
        total += (factor - 1) * sum(s for token, s in steps if token in row.vocabulary.nonterminals)
    return total / _length(search, reading) ** search.options.length_penalty


def _length(search: Recording, reading: Reading) -> int:
    if reading.path and reading.path[-1].score is not None:
        return sum(node.token not in search.vocabulary.nonterminals for node in reading.path)
    tokens = reading.hypothesis.predictors[search.system.members[0].name].tokens
    vocabulary = search.system.vocabulary
    return 1 + sum(vocabulary.ids.get(token) not in vocabulary.nonterminals for token in tokens)


def _alignment(search: Recording, reading: Reading) -> dict[str, Any]:
    rows = alignment.rows_of(search, reading)
    return {
        "names": [row.name for row in rows],
        "columns": alignment.columns_of(reading.hypothesis.text, rows),
        "score": reading.hypothesis.score,
        "length": _length(search, reading),
    }


def _trees(search: Recording, title: str, reading: Reading) -> list[dict[str, Any]]:
    trees = []
    for group in search.system.groups:
        if group.syntax:
            name = group.ensemble.members[0].name
            tree: dict[str, Any] = {"title": title, "name": name}
            try:
                tokens = reading.hypothesis.predictors[name].tokens
                tree["drawing"] = tree_drawing.draw(tree_drawing.tree_of(group.syntax, tokens))
            except TreeError as error:
                tree["error"] = str(error)
            trees.append(tree)
    return trees


def _finished(search: Recording) -> list[tuple[int, Hypothesis]]:
    """The best that ended, each with its last step."""
    paths = map(search.path_to, search.finished[:_MOST_FINISHED])
    return [(len(path), search.hypothesis(path)) for path in paths]


def _attention(search: Recording) -> tuple[dict[str, list[Maps]], list[str]]:
    models, notes = {}, []
    for member in search.system.members:
        if search.output and isinstance(model := member.predictor, Model):
            ids = [model.vocabulary.ids[t] for t in search.output.predictors[member.name].tokens]
            try:
                models[member.name] = AttentionReader(model).maps(search.source, ids)
            except WfstdecError as error:
                notes.append(f"{member.name} has no maps: {error}.")
    if not models and not notes:
        notes.append("Only the output of an nmt or hf model has maps.")
    return models, notes


def _render(context: dict[str, Any]) -> str:
    return _template().render(context)


@cache
def _template() -> jinja2.Template:
    files = resources.files(__package__)
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters |= {"number": _number, "heat": _heat}
    script = "\n".join((files / name).read_text("utf-8") for name in _SCRIPTS)
    fixed = {
        "style": Markup((files / "page.css").read_text("utf-8")),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return environment.from_string((files / "page.html").read_text("utf-8"), fixed)


def _number(value: float, digits: int = 2, sign: str = "") -> str:
    return f"{value:{sign}z.{digits}f}".replace("-", "−").replace("inf", "∞")


def _heat(score: float) -> int:
    """From 0 to 5, by how much a token costs."""
    return sum(-score > bound for bound in (0.1, 0.5, 1, 2, 4))

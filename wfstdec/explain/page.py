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

from wfstdec.decoding.decoder import Decoder
from wfstdec.decoding.input_lines import Input
from wfstdec.decoding.targets import TargetForm
from wfstdec.errors import WfstdecError
from wfstdec.explain import alignment, constraints, summary_view
from wfstdec.explain.attention_view import attention_maps, attention_view
from wfstdec.explain.beam_view import Detail, beam_view
from wfstdec.explain.finished_view import finished_rows
from wfstdec.explain.pruning import other_rankings
from wfstdec.explain.recording import Recording, Translation, record
from wfstdec.explain.reference import Reference, follow
from wfstdec.explain.trees import tree_views
from wfstdec.explain.verdict import Verdict, judge

# The page takes the first of these that fits.
_DETAILS = Detail(12, 8), Detail(4, 4), Detail(2, 1), Detail(0, 0)
# With attention to show, the rest gives up detail until it takes no more than this of the page.
_SHARE_BEFORE_ATTENTION = 0.6
_ATTENTION_MARKUP = 2000  # bytes for the controls, which are there only if there are maps
_SCRIPTS = "common.js", "lattice.js", "beam_tables.js", "beam.js", "attention.js"


class Page(NamedTuple):
    html: str
    verdict: Verdict | None
    error: str | None  # if the search found nothing


@torch.inference_mode()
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
    """Makes the page for input line `number` (0-based)."""
    search = record(decoder, line, number)
    followed = None if reference is None else follow(search, reference, form)
    verdict = judge(search, followed) if followed else None
    maps, notes = attention_maps(search) if attention else ({}, ["Left out by --no-attention."])
    context = _context(search, followed, verdict) | {"attention": [], "attention_notes": notes}

    finished = finished_rows(search, _DETAILS[0].finished)
    room_before_attention = max_bytes * _SHARE_BEFORE_ATTENTION if maps else max_bytes
    for detail in _DETAILS:
        context["beam"] = beam_view(search, followed, verdict.fall if verdict else None, detail)
        context["finished"] = finished[: detail.finished]
        size = _size(_template().render(context))
        if size <= room_before_attention:
            break

    views, cuts = attention_view(maps, max_bytes - size - _ATTENTION_MARKUP)
    html = _template().render(context | {"attention": views, "attention_notes": notes + cuts})
    if _size(html) > max_bytes:
        megabytes = math.ceil(_size(html) / 1e4) / 100
        raise WfstdecError(
            f"the page takes {megabytes} MB even with the least detail: raise --max-size"
        )
    return Page(html, verdict, search.error)


def _context(
    search: Recording, reference: Reference | None, verdict: Verdict | None
) -> dict[str, Any]:
    """Gathers the views that stay the same at every level of detail."""
    by_title: dict[str, Translation] = {}
    if search.winner:
        by_title["Output"] = search.winner
    is_the_output = verdict is not None and verdict.kind == "match" and not verdict.details
    if reference and reference.translation and not is_the_output:
        by_title["Reference"] = reference.translation
    translations = list(by_title.values())
    predictors = summary_view.predictor_rows(search, translations)
    return {
        "search": search,
        "reference": reference,
        "verdict": verdict,
        "required": constraints.requirements(search),
        "banned": constraints.banned_phrases(search),
        "other_rankings": other_rankings(search),
        "predictors": predictors,
        "transducers": summary_view.transducer_rows(search, translations, predictors),
        "translations": [_translation_view(search, *titled) for titled in by_title.items()],
    }


def _translation_view(search: Recording, title: str, translation: Translation) -> dict[str, Any]:
    rows = alignment.rows_of(search, translation)
    return {
        "title": title,
        "score": translation.hypothesis.score,
        "length": summary_view.length(search, translation),
        "names": [row.name for row in rows],
        "columns": alignment.columns_of(translation.hypothesis.text, rows),
        "trees": tree_views(search.system, translation.hypothesis),
    }


def _size(html: str) -> int:
    # A file's name in a SPEC need not be valid UTF-8.
    return len(html.encode(errors="replace"))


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
    # The page's content security policy lets no script run but the one with this hash.
    constants = {
        "style": Markup((files / "page.css").read_text("utf-8")),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return environment.from_string((files / "page.html").read_text("utf-8"), constants)


def _number(value: float, digits: int = 2, sign: str = "") -> str:
    return f"{value:{sign}z.{digits}f}".replace("-", "−").replace("inf", "∞")


def _heat(score: float) -> int:
    """Grades a token's cost from 0 to 5."""
    return sum(-score > bound for bound in (0.1, 0.5, 1, 2, 4))

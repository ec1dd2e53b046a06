"""Finds the sentence and its reference, and writes the page."""

import logging
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from wfstdec.commands.jobs.identity import predictor_files
from wfstdec.decoding.decoder import Decoder
from wfstdec.decoding.input_lines import Input
from wfstdec.decoding.targets import TargetForm
from wfstdec.errors import WfstdecError
from wfstdec.explain.page import explain
from wfstdec.options import Job
from wfstdec.syntax.sentence_files import read_sentences
from wfstdec.text.files import (
    byte_writer,
    display_name,
    is_valid_text,
    read_lines,
    require_equal_lengths,
)

_log = logging.getLogger("wfstdec")


@dataclass(frozen=True)
class Request:
    """What `explain` takes beyond the options of `decode`. `line` is 1-based."""

    sentence: str | None
    line: int | None
    reference: str | None
    reference_file: Path | None
    form: TargetForm
    attention: bool
    max_size: float
    output: Path | None


class _Inputs(NamedTuple):
    number: int  # of the line, from 0
    source: Input
    reference: str | None


def explain_to_file(job: Job, config: Path | None, request: Request) -> bool:
    """Writes the page, prints the verdict, and returns whether the search found an output.

    A config's `output` is ignored, so that the page never replaces the results of `decode`.
    """
    _check(job, request)
    if job.select != "score":
        _log.warning(
            f"warning: the page shows the best by score, and select={job.select} may take another"
        )
    options = job.options()
    options.update(nbest=1, tree=False, lattice=False, select="score")
    decoder = Decoder(job.predictors, **options)
    number, source, reference = _read_inputs(job, request, decoder.aligned_files)

    read = [config, job.input, request.reference_file, *decoder._files(), *predictor_files(job)]
    with byte_writer(request.output, read) as stream:
        if job.threads:
            torch.set_num_threads(job.threads)
        page = explain(
            decoder,
            source,
            number,
            reference=reference,
            form=request.form,
            attention=request.attention,
            max_bytes=int(request.max_size * 1e6),
        )
        stream().write(page.html.encode(errors="replace"))
    if page.error:
        print(f"line {number + 1}: {page.error}", file=sys.stderr)
    if page.verdict:
        headline = f"{page.verdict.title}. {page.verdict.summary}"
        print(headline, *page.verdict.details, sep="\n", file=sys.stderr)
    return page.error is None


def _read_inputs(job: Job, request: Request, aligned_files: dict[str, int]) -> _Inputs:
    lengths = dict(aligned_files)
    lines = None
    if request.sentence is None and not job.no_source:
        lines = list(read_sentences(job.input, job.input_format))
        lengths = {display_name(job.input): len(lines)} | lengths
    references = None
    if request.reference_file:
        references = list(read_lines(request.reference_file, keep_invalid=True))
        lengths[str(request.reference_file)] = len(references)
    number = _line_number(request.line, lengths)
    reference = references[number] if references else request.reference
    if reference is not None and not is_valid_text(reference):
        raise WfstdecError("the reference is not valid UTF-8")
    return _Inputs(number, lines[number] if lines else request.sentence, reference)


def _check(job: Job, request: Request) -> None:
    if job.search not in ("beam", "greedy"):
        raise WfstdecError(
            f"explain shows a beam, and the {job.search} search has none: add --search beam"
        )
    if not 0 < request.max_size <= 1000:
        raise WfstdecError("--max-size is in MB, above 0 and up to 1000")
    if request.sentence is not None and job.no_source:
        raise WfstdecError("--no-source and a sentence exclude each other")
    if request.reference is not None and request.reference_file:
        raise WfstdecError("--reference and --reference-file exclude each other")
    if request.output is None and sys.stdout.isatty():
        raise WfstdecError("the page is HTML: name a file for it with -o")
    texts = ("sentence", request.sentence, "-i"), ("reference", request.reference, "-r")
    for name, text, flag in texts:
        if text and "\n" in text:
            raise WfstdecError(f"the {name} has a line break: give one line")
        if text and _is_file(text):
            _log.warning(f"warning: the {name} {text} is taken as text; {flag} reads a file")


def _is_file(text: str) -> bool:
    try:
        return Path(text).is_file()
    except OSError:  # a sentence may be too long for a name
        return False


def _line_number(line: int | None, lengths: dict[str, int]) -> int:
    """Returns the 0-based line, which each file with a line for each sentence must have."""
    require_equal_lengths(lengths)
    for name, count in lengths.items():
        if line is None and count > 1:
            raise WfstdecError(f"{name} has {count} lines: choose one with --line")
        if (line or 1) > count:
            raise WfstdecError(f"there is no line {line or 1}: {name} has {count}")
    return (line or 1) - 1

"""`wfstdec decode` and `wfstdec score`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from wfstdec.cli.options import (
    PATH,
    TARGET_FORM,
    FileOrStream,
    device_option,
    input_option,
    output_option,
    threads_option,
)
from wfstdec.cli.startup import import_decoder

if TYPE_CHECKING:
    from wfstdec.options import Job

SOME_LINES_FAILED = 3

_Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _option(name: str, default: object, text: str, **extra: Any) -> _Decorator:
    return click.option(name, default=default, help=text, **extra)


def _all_of(*options: _Decorator) -> _Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


input_format_option = _option(
    "--input-format",
    None,
    "Lines of text, CoNLL-U or bracketed trees.  [default: by the file's name, or else text]",
    type=_choice("text", "conllu", "ptb"),
)
system_options = _all_of(
    click.option(
        "--predictors",
        multiple=True,
        metavar="SPEC[,SPEC...]",
        help="Each is [NAME=]KIND[:ARGUMENT]: nmt:DIR, hf:NAME_OR_DIR, py:FILE:NAME, wc, "
        "wellformed, fst:PATH, rewrite:PATH, regex:PATTERN, copy[:PATTERN], ngramc:PATH, or terms, "
        "glossary, ban, boost, prefix, forced, nbest, bow, ngram or kenlm with a :FILE. "
        "nmt:demo-plain and nmt:demo-derivation are bundled. May be repeated.",
    ),
    _option("--predictor-weights", None, "One for each predictor.  [default: 1]", metavar="W,..."),
    click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="NAME.KEY=VALUE",
        help="A predictor's key, such as nmt.nonterminal_factor=0.8. May be repeated.",
    ),
    _option("--config", None, "A TOML file of options. The command line wins.", type=PATH),
    _option(
        "--combine",
        "log",
        "Sum the weighted log scores, or mix the probabilities of models with one vocabulary.",
        type=_choice("log", "probability"),
    ),
    _option(
        "--external",
        None,
        "The predictor whose tokens the outer beam searches.  [default: the first model]",
        metavar="NAME",
    ),
    input_option,
    input_format_option,
    _option(
        "--no-source", False, "Read no input: the predictors' files set the lines.", is_flag=True
    ),
    output_option,
    _option("--range", None, "Only lines A to B, 1-based and inclusive.", metavar="A:B"),
    _option("--tree", False, "Print the bracketed tree in place of the text.", is_flag=True),
    _option("--inner-beam", 4, "Paths kept through a transducer, for each hypothesis."),
    _option(
        "--length-penalty",
        1.0,
        "Scores are divided by the length to this power. Exact search defaults to 0.",
    ),
    _option("--max-nonterminals", 64, "The most non-terminals in a row."),
    _option("--max-source-length", 1024, "A line with more tokens fails."),
)
beam_options = _all_of(
    _option("--beam", 4, "Hypotheses kept at each step."),
    _option(
        "--stop",
        "transformers",
        "When a line is done: by transformers' rule, or once no live hypothesis can still win.",
        type=_choice("transformers", "safe"),
    ),
    _option("--min-length", 0, "The fewest tokens that spell text."),
    _option(
        "--max-length",
        None,
        "The most tokens that spell text, with the end of sentence.  "
        "[default: 3 times the source's, plus 10]",
        type=int,
    ),
    _option("--no-repeat-ngram", 0, "No N tokens of text occur twice; 0 allows all.", metavar="N"),
)
machine_options = _all_of(
    device_option,
    _option(
        "--dtype",
        "float32",
        "The precision of the models' matrix products.",
        type=_choice("float32", "bfloat16", "float16", "int8"),
    ),
    threads_option,
    _option("--batch-size", 64, "Lines searched together. Results do not depend on it."),
)
_detail_options = _all_of(
    _option(
        "--token-scores",
        False,
        "Give each predictor's score for each token, in jsonl.",
        is_flag=True,
    ),
    _option(
        "--alignment", False, "Join each output word to a source word, in jsonl.", is_flag=True
    ),
)
_sampling_options = _all_of(
    _option("--samples", None, "Draws for each line.  [default: --nbest]", type=int),
    _option("--seed", 0, "With a line's number, it settles that line's draws."),
    _option("--temperature", 1.0, "A draw's scores are divided by this."),
    _option("--top-p", 1.0, "Draw from the likeliest tokens that add up to this probability."),
    _option("--epsilon", 0.0, "Draw no token of a lower probability."),
)
_resume_option = _option(
    "--resume", False, "Do only the lines that --output still lacks.", is_flag=True
)


@click.command()
@system_options
@_option(
    "--format", "text", "The output format.", type=_choice("text", "nbest", "jsonl", "lattice")
)
@_option("--nbest", None, "Hypotheses for each line.  [default: 1; the beam for nbest]", type=int)
@_option(
    "--search",
    "beam",
    "exact proves a beam's result best, or finds a better one; best-first starts with no beam.",
    type=_choice("beam", "greedy", "exact", "best-first", "sample"),
)
@_sampling_options
@_option(
    "--select",
    "score",
    "Rank the beam's outputs or the samples by score, or by expected chrF.",
    type=_choice("score", "mbr"),
)
@_detail_options
@_option(
    "--max-nodes", 40_000, "An exact search gives up on a line after expanding this many paths."
)
@_option(
    "--split-sentences",
    None,
    "Translate each sentence of a line on its own. LANG is the source's language.",
    metavar="LANG",
)
@beam_options
@machine_options
@_resume_option
def decode(config: Path | None, resume: bool, **values: Any) -> None:
    """Translate lines with a combination of predictors.

    Exit status 3 means that the job finished and some lines failed.
    """
    job = job_of(config, values)
    from wfstdec.commands.jobs.files import decode_file

    _end(decode_file(job, config, resume))


@click.command()
@click.option(
    "-t",
    "--target",
    required=True,
    type=FileOrStream(),
    metavar="FILE",
    help="The translations, one for each input line.",
)
@click.option(
    "--from",
    "form",
    default="plain",
    type=TARGET_FORM,
    help="The form of the translations. `tokens` are the external predictor's own.",
)
@system_options
@_option("--format", "nbest", "The output format.", type=_choice("nbest", "jsonl"))
@_detail_options
@machine_options
@_resume_option
def score(config: Path | None, resume: bool, target: Path | None, form: Any, **values: Any) -> None:
    """Score given translations with each predictor.

    A syntax model scores the given tree or, for plain text, the best that its inner beam finds.
    """
    job = job_of(config, values)
    from wfstdec.commands.jobs.files import score_file

    _end(score_file(job, config, resume, target, form))


def _end(failures: int) -> None:
    from wfstdec.core.processes import is_launched

    # To torchrun, any other status than 0 is a crash.
    if failures and is_launched():
        click.echo(f"finished, and {failures} line(s) failed", err=True)
    elif failures:
        raise SystemExit(SOME_LINES_FAILED)


def job_of(config: Path | None, values: dict[str, Any]) -> "Job":
    """Reads the config, and overrides it with the flags that were typed."""
    from wfstdec.options import Job

    context = click.get_current_context()
    assignments = values.pop("assignments")
    given = {
        key.removesuffix("_path"): value
        for key, value in values.items()
        if context.get_parameter_source(key) is ParameterSource.COMMANDLINE
    }
    job = Job.load(config, given, assignments)
    import_decoder()
    return job

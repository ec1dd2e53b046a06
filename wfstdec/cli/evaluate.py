"""`wfstdec eval`."""

from pathlib import Path
from typing import Any

import click

from wfstdec.cli.options import PATH


@click.command("eval")
@click.argument("systems", nargs=-1, type=PATH, metavar="[SYSTEM]...")
@click.option(
    "-r",
    "--reference",
    "references",
    type=PATH,
    metavar="FILE",
    multiple=True,
    help="A reference translation. Repeat the option for several.",
)
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="bleu, chrf, chrf++, ter, wer, terms, or py:FILE:NAME. May be repeated.  "
    "[default: bleu and chrf]",
)
@click.option("--terms", type=PATH, metavar="FILE", help="Report the share of these terms held.")
@click.option(
    "--glossary", type=PATH, metavar="FILE", help="The same for the entries that the source holds."
)
@click.option("-i", "--input", "source", type=PATH, metavar="FILE", help="The source.")
@click.option(
    "--match",
    type=click.Choice(["exact", "inflected"], case_sensitive=False),
    default="exact",
    help="Whether a term is held in its other forms too.",
)
@click.option("--source-lang", metavar="LANG", help="As the key of glossary.")
@click.option("--target-lang", metavar="LANG", help="As the key of terms and glossary.")
@click.option(
    "--tokenize",
    # sacreBLEU's SentencePiece tokenizers are left out, since they download their models.
    type=click.Choice(["13a", "none", "intl", "char", "zh", "ja-mecab", "ko-mecab"]),
    default="13a",
    help="BLEU's tokenizer; none suits text that is already tokenised. The last two need the "
    "package sacrebleu[ja] or sacrebleu[ko].",
)
@click.option(
    "--lowercase", is_flag=True, help="Ignore case in BLEU, chrF and WER. TER always does."
)
@click.option(
    "--resamples",
    type=click.IntRange(min=1),
    metavar="N",
    default=1000,
    help="Bootstrap resamples, when there are several systems.",
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="A table, or JSON with unrounded numbers.",
)
def evaluate(
    systems: tuple[Path, ...],
    references: tuple[Path, ...],
    metrics: tuple[str, ...],
    source: Path | None,
    tokenize: str,
    lowercase: bool,
    resamples: int,
    output_format: str,
    **terms: Any,
) -> None:
    """Score translations by BLEU, chrF, TER, WER, or the terms that they hold.

    Each SYSTEM is a file, gzipped or not, with one translation for each line of the references.
    With no SYSTEM, or for -, standard input is read. Each metric's signature follows the scores.

    BLEU, chrF and TER are sacreBLEU's, and its TER ignores case. WER counts edits of the words
    between spaces, against the reference that needs the fewest. The metric py:FILE:NAME is the
    mean of your function NAME(output, references) over the lines, and higher is better.

    Given several systems, the first is the baseline, and each other is compared with it by
    sacreBLEU's paired bootstrap. A score is then followed by its mean over the resamples, with a
    95% confidence interval, and by the p-value of its difference from the baseline, in either
    direction. The seed is 12345, or the environment variable SACREBLEU_SEED.
    """
    from wfstdec.commands.evaluation import evaluate_files
    from wfstdec.commands.metrics import WantedTerms
    from wfstdec.text.files import read_lines

    if not (references or terms["terms"] or terms["glossary"]):
        raise click.UsageError("Missing option '-r' / '--reference'.")
    sources = list(read_lines(source)) if source else None
    evaluation = evaluate_files(
        references,
        [None if path == Path("-") else path for path in systems] or [None],
        tokenize=tokenize,
        lowercase=lowercase,
        resamples=resamples,
        metrics=metrics,
        terms=WantedTerms(sources=sources, **terms),
    )
    for warning in evaluation.warnings:
        click.echo(warning, err=True)
    click.echo(evaluation.as_json() if output_format == "json" else evaluation.as_text())

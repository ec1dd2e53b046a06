"""`wfstdec eval`."""

from pathlib import Path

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
    required=True,
    help="A reference translation. Repeat the option for several.",
)
@click.option(
    "--tokenize",
    # sacreBLEU's SentencePiece tokenizers are left out, since they download their models.
    type=click.Choice(["13a", "none", "intl", "char", "zh", "ja-mecab", "ko-mecab"]),
    default="13a",
    help="BLEU's tokenizer; none suits text that is already tokenised. The last two need the "
    "package sacrebleu[ja] or sacrebleu[ko].",
)
@click.option("--lowercase", is_flag=True, help="Ignore case, in both metrics.")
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
    tokenize: str,
    lowercase: bool,
    resamples: int,
    output_format: str,
) -> None:
    """Score translations with sacreBLEU's BLEU and chrF.

    Each SYSTEM is a file, gzipped or not, with one translation for each line of the references.
    With no SYSTEM, or for -, standard input is read. Each metric's signature follows the scores.

    Given several systems, the first is the baseline, and each other is compared with it by
    sacreBLEU's paired bootstrap. A score is then followed by its mean over the resamples, with a
    95% confidence interval, and by the p-value of its difference from the baseline, in either
    direction. The seed is 12345, or the environment variable SACREBLEU_SEED.
    """
    from wfstdec.commands.evaluation import evaluate_files

    evaluation = evaluate_files(
        references,
        [None if path == Path("-") else path for path in systems] or [None],
        tokenize=tokenize,
        lowercase=lowercase,
        resamples=resamples,
    )
    for warning in evaluation.warnings:
        click.echo(warning, err=True)
    click.echo(evaluation.as_json() if output_format == "json" else evaluation.as_text())

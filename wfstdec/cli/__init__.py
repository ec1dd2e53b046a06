"""The command line: flags, and no logic. Each command has a file, and `main` here lists them.

A command imports what it needs when it runs, so that `--help` is quick.
"""

import os
import signal
import sys
from typing import Any

import click

from wfstdec.cli.annotate import annotate
from wfstdec.cli.convert import convert
from wfstdec.cli.decode import decode, score
from wfstdec.cli.evaluate import evaluate
from wfstdec.cli.experiment import experiment
from wfstdec.cli.explain import explain
from wfstdec.cli.fst import fst
from wfstdec.cli.parse import parse
from wfstdec.cli.sgnmt import sgnmt
from wfstdec.cli.train import average, train
from wfstdec.cli.tune import tune
from wfstdec.core.dependencies import needing_pynini
from wfstdec.errors import WfstdecError


class _OneLineErrors(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with needing_pynini():
                return super().invoke(ctx)
        except WfstdecError as error:
            raise click.ClickException(str(error)) from None
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            # Without its context, click prints the message and no usage text.
            raise click.UsageError(error.format_message()) from None
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            # Dying of the signal stops a shell's loop too, and waits for no batch to end.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        except BrokenPipeError:
            raise
        except OSError as error:
            _drop_unwritable_output()
            origin = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{origin}{error.strerror or error}") from None


def _drop_unwritable_output() -> None:
    """Discards output that cannot be written, or Python would try again as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(
    cls=_OneLineErrors,
    commands=[
        decode,
        score,
        annotate,
        train,
        average,
        convert,
        evaluate,
        tune,
        explain,
        parse,
        experiment,
        fst,
        sgnmt,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="wfstdec", prog_name="wfstdec")
def main() -> None:
    """Decode with ensembles of predictors whose representations are joined by transducers."""

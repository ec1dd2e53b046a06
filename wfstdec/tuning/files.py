"""Tunes on files: reads the dev set, reports each round, and keeps the best config saved."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from wfstdec.commands.jobs.identity import predictor_files
from wfstdec.errors import WfstdecError
from wfstdec.options import Job
from wfstdec.syntax.sentence_files import read_sentences
from wfstdec.text.files import byte_writer, display_name, read_lines, require_equal_lengths
from wfstdec.tuning.tuner import Tuner, Tuning, TuningOptions


def tune_files(
    job: Job,
    config: Path | None,
    reference_paths: Sequence[Path],
    output: Path | None,
    options: TuningOptions,
) -> int:
    """Writes the best config, and returns the number of lines that fail with its settings."""
    inputs = [job.input, config, *reference_paths, *predictor_files(job)]
    inputs += [options.terms, options.glossary]
    texts = {path: list(read_lines(path)) for path in dict.fromkeys(reference_paths)}
    lengths = {str(path): len(lines) for path, lines in texts.items()}
    sources = None
    if not job.no_source:
        sources = list(read_sentences(job.input, job.input_format))
        lengths = {display_name(job.input): len(sources)} | lengths
    require_equal_lengths(lengths)
    tuner = Tuner(job, sources, [texts[path] for path in reference_paths], options)
    # A stream cannot take back a config, so it gets only the last.
    is_file = output is not None and (output.is_file() or not output.exists())

    def on_round(tuning: Tuning) -> None:
        if is_file and tuning.best is tuning.history[-1]:
            with byte_writer(output) as open_checkpoint:
                open_checkpoint().write(_config(tuning))
        _report(tuning)

    with byte_writer(output, [*inputs, *tuner.decoder._files()]) as open_output:
        if output and not os.access(output if output.exists() else output.parent, os.W_OK):
            raise WfstdecError(f"cannot write {output}: permission denied")
        tuning = tuner.run(on_round)
        open_output().write(_config(tuning))
    print(_summary(tuning), file=sys.stderr)
    return len(tuning.best.errors)


def config_text(job: Job) -> str:
    """Returns the options that were given to a job, as TOML that `--config` reads."""
    given = job.model_dump(exclude_unset=True, exclude={"format_version", "range"})
    values = {key.replace("_", "-"): value for key, value in given.items()}
    if job.range != (0, None):
        values["range"] = f"{job.range[0] + 1}:{job.range[1] or ''}"
    return tomli_w.dumps({"format_version": job.format_version} | _for_toml(values))


def _for_toml(value: object) -> Any:
    """TOML has no paths and no None."""
    if isinstance(value, dict):
        return {key: _for_toml(item) for key, item in value.items() if item is not None}
    return str(value) if isinstance(value, Path) else value


def _config(tuning: Tuning) -> bytes:
    return f"# {_summary(tuning)}\n{config_text(tuning.job)}".encode()


def _summary(tuning: Tuning) -> str:
    start = tuning.history[0]
    best = tuning.best
    if best is start:
        return f"dev {tuning.metric} {start.score:.2f} with the starting settings, the best found"
    return f"dev {tuning.metric} {best.score:.2f} in round {best.number}, from {start.score:.2f}"


def _report(tuning: Tuning) -> None:
    """Prints the latest round, and the errors of lines that had not failed before."""
    *earlier, latest = tuning.history
    for line, error in latest.errors.items():
        if not any(line in past.errors for past in earlier):
            print(f"line {line + 1}: {error}", file=sys.stderr)
    fields = [f"round {latest.number}: {tuning.metric} {latest.score:.2f}"]
    fields += [f"{key}={value:g}" for key, value in latest.values.items()]
    failed = f", {len(latest.errors)} failed" if latest.errors else ""
    print(*fields, f"({latest.seconds:.0f} s{failed})", sep="  ", file=sys.stderr)

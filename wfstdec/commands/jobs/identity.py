"""What a job's output depends on, so that only the same job is resumed."""

import hashlib
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from wfstdec.decoding import loading
from wfstdec.decoding.windows import Line
from wfstdec.options import Job
from wfstdec.syntax.sentences import Sentence

# By the name that a refusal gives it. None is unknown, as a pipe's content is.
Identity = dict[str, Any]

_MODEL_FILES = (
    *("*.safetensors", "*.bin", "*.model", "*.spm", "config.json", "generation_config.json"),
    *("forms.json", "tokenizer*.json", "vocab.json", "vocab.txt", "merges.txt"),
)
_OF_THE_MACHINE = ("device", "threads", "batch_size")


def predictor_files(job: Job) -> list[Path]:
    """The files of models and plug-ins, and any that a predictor's key names."""
    entries = loading.entries(job.predictors, job.predictor_weights, job.set)
    keys = (value for entry in entries for value in entry.values.values())
    return [path for own in (*map(_location, entries), *keys) for path in _files_at(own)]


def identify(
    job: Job, form: str, inputs: Sequence[Path | None], others: Sequence[Path]
) -> Identity:
    """An input is None if it can be read only once. Files count by their content, not name."""
    options = job.options()
    predictors = [
        [
            *(entry.name, entry.spec.kind, entry.weight, _content(_location(entry))),
            entry.spec.kind == "py" and str(entry.spec.argument).rpartition(":")[2],
            entry.spec.kind == "hf" and _hub_commit(entry),
            {key: _content(own) for key, own in sorted(entry.values.items()) if key != "device"},
        ]
        for entry in loading.entries(
            job.predictors, options.pop("weights"), options.pop("settings")
        )
    ]
    whole = json.dumps([predictors, sorted(map(digest, others))], default=str)
    options |= {"format": form, "range": list(job.range), "input_format": job.input_format}
    return {
        "the input": [digest(path) for path in inputs if path] if all(inputs) else None,
        "the predictors": hashlib.sha256(whole.encode()).hexdigest(),
        **{
            f"--{key.replace('_', '-')}": str(value)
            for key, value in options.items()
            if key not in (*_OF_THE_MACHINE, "lattice")
        },
    }


def difference(started: Identity, present: Identity) -> str | None:
    """The first that changed, of the parts that both know."""
    for name, value in present.items():
        if value is not None and started.get(name) not in (None, value):
            return name
    return None


def checksum(line: Line) -> int:
    source: object = line.source
    if isinstance(source, Sentence):
        source = source.text, source.columns, source.heads, str(source.tree)
    return zlib.crc32(repr((source, line.target)).encode())


def chained(before: int, checksum: int) -> int:
    """The checksum of a run of lines, which starts from 0."""
    return zlib.crc32(checksum.to_bytes(4), before)


def digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _location(entry: loading.Entry) -> str:
    argument = entry.spec.argument or ""
    return argument.rpartition(":")[0] if entry.spec.kind == "py" else argument


def _files_at(value: object) -> Iterator[Path]:
    try:
        if isinstance(value, str) and value and (path := Path(value).expanduser()).exists():
            found = [path, *(each for name in _MODEL_FILES for each in sorted(path.glob(name)))]
            yield from filter(Path.is_file, found)
    except (OSError, RuntimeError):  # a pattern or a prompt need not be a possible name
        return


def _content(value: object) -> object:
    return [digest(path) for path in _files_at(value)] or value


def _hub_commit(entry: loading.Entry) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    if Path(name := str(entry.spec.argument)).expanduser().exists():
        return None
    revision = entry.values.get("revision")
    found = try_to_load_from_cache(name, "config.json", revision=revision and str(revision))
    return Path(found).parent.name if isinstance(found, str) else None

"""What a job's output depends on, so that only the same job is resumed."""

import hashlib
import itertools
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from wfstdec.decoding import loading
from wfstdec.decoding.batching import Line
from wfstdec.options import Job
from wfstdec.syntax.sentences import Sentence

# The keys name the parts of a job as a refusal does. None is unknown, as a pipe's content is.
Identity = dict[str, Any]

_MODEL_FILES = (
    *("*.safetensors", "*.bin", "*.model", "*.spm", "config.json", "generation_config.json"),
    *("forms.json", "tokenizer*.json", "vocab.json", "vocab.txt", "merges.txt"),
)
# These may change when a job is resumed, perhaps on another machine.
_MACHINE_OPTIONS = ("device", "threads", "batch_size")


def predictor_files(job: Job) -> list[Path]:
    """Returns the files of models and plug-ins, and any that a predictor's key names."""
    entries = loading.entries(job.predictors, job.predictor_weights, job.set)
    possible_paths: list[object] = [_location(entry) for entry in entries]
    for entry in entries:
        possible_paths += entry.values.values()
    return list(itertools.chain.from_iterable(map(_files_at, possible_paths)))


def identify(
    job: Job, form: str, inputs: Sequence[Path | None], other_files: Sequence[Path]
) -> Identity:
    """An input is None if it can be read only once. Files count by their content, not name."""
    options = job.options()
    entries = loading.entries(job.predictors, options.pop("weights"), options.pop("settings"))
    predictors = [_describe_predictor(entry) for entry in entries]
    description = json.dumps([predictors, sorted(map(digest, other_files))], default=str)
    identity: Identity = {
        "the input": [digest(path) for path in inputs if path] if all(inputs) else None,
        "the predictors": hashlib.sha256(description.encode()).hexdigest(),
    }
    options |= {"format": form, "range": list(job.range), "input_format": job.input_format}
    for key, value in options.items():
        if key not in (*_MACHINE_OPTIONS, "lattice"):
            identity[f"--{key.replace('_', '-')}"] = str(value)
    return identity


def _describe_predictor(entry: loading.Entry) -> list[object]:
    """Journals store a hash of this list, so changing it stops older jobs from resuming."""
    kind = entry.spec.kind
    plugin_name = str(entry.spec.argument).rpartition(":")[2] if kind == "py" else False
    hub_commit = _hub_commit(entry) if kind == "hf" else False
    keys = {key: _content(value) for key, value in sorted(entry.values.items()) if key != "device"}
    content = _content(_location(entry))
    return [entry.name, kind, entry.weight, content, plugin_name, hub_commit, keys]


def first_difference(started: Identity, present: Identity) -> str | None:
    """Returns the name of the first part that changed, among those that both know."""
    for name, value in present.items():
        if value is not None and started.get(name) not in (None, value):
            return name
    return None


def checksum(line: Line) -> int:
    source: object = line.source
    if isinstance(source, Sentence):
        source = source.text, source.columns, source.heads, str(source.tree)
    return zlib.crc32(repr((source, line.target)).encode())


def chain_checksum(before: int, checksum: int) -> int:
    """Adds a line's checksum to that of the lines before it. With no lines, that is 0."""
    return zlib.crc32(checksum.to_bytes(4), before)


def digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _location(entry: loading.Entry) -> str:
    argument = entry.spec.argument or ""
    return argument.rpartition(":")[0] if entry.spec.kind == "py" else argument


def _files_at(value: object) -> Iterator[Path]:
    """Yields the file that a value names, if any, or the model's files in the folder it names."""
    if not (isinstance(value, str) and value):
        return
    try:
        path = Path(value).expanduser()
        if path.exists():
            paths = [path]
            for pattern in _MODEL_FILES:
                paths += sorted(path.glob(pattern))
            yield from filter(Path.is_file, paths)
    except (OSError, RuntimeError):  # a pattern or a prompt need not be a possible name
        return


def _content(value: object) -> object:
    """Returns the digests of the files that a value names, or else the value itself."""
    digests = [digest(path) for path in _files_at(value)]
    return digests or value


def _hub_commit(entry: loading.Entry) -> str | None:
    """Returns the commit of a Hub model, which is the name of its folder in the cache."""
    from huggingface_hub import try_to_load_from_cache

    name = str(entry.spec.argument)
    if Path(name).expanduser().exists():
        return None
    revision = entry.values.get("revision")
    cached = try_to_load_from_cache(name, "config.json", revision=revision and str(revision))
    return Path(cached).parent.name if isinstance(cached, str) else None

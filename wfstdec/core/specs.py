"""The notation for predictors: `[NAME=]KIND[:ARGUMENT]`, joined by commas."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from wfstdec.errors import WfstdecError

_SPEC = re.compile(r"\s*(?:([^\W\d][\w-]*)=)?([\w-]+)\s*(?::(.*))?", re.DOTALL)


class Spec(NamedTuple):
    name: str | None
    kind: str
    argument: str | None = None


def parse_specs(text: str, kinds: Collection[str]) -> list[Spec]:
    """Splits only at a comma that starts a SPEC, so an argument may hold commas."""
    specs: list[Spec] = []
    for part in text.split(","):
        match = _SPEC.fullmatch(part)
        if match and match[2].lower() in kinds:
            specs.append(Spec(match[1], match[2].lower(), match[3]))
        elif specs and specs[-1].argument is not None:
            specs[-1] = specs[-1]._replace(argument=f"{specs[-1].argument},{part}")
        else:
            raise WfstdecError(describe_bad_spec(part, kinds))
    return specs


def path_of(argument: str) -> Path:
    """No shell expands a `~` inside a SPEC. `Path.expanduser` would raise for `~old.txt`."""
    if "\0" in argument:
        raise WfstdecError(f"{argument!r} cannot be a path")
    return Path(os.path.expanduser(argument))  # noqa: PTH111


def describe_bad_spec(text: str, kinds: Collection[str]) -> str:
    match = _SPEC.fullmatch(text)
    cause = f"unknown kind of predictor {match[2]!r}" if match else f"bad predictor {text!r}"
    return f"{cause}: a SPEC is [NAME=]KIND[:ARGUMENT], and the kinds are {', '.join(kinds)}"


def assign_names(specs: Sequence[Spec]) -> list[str]:
    """A name defaults to the kind, numbered from its second use."""
    given = Counter(spec.name for spec in specs if spec.name)
    if repeated := [name for name, count in given.items() if count > 1]:
        raise WfstdecError(f"two predictors are named {repeated[0]!r}")
    names: list[str] = []
    for spec in specs:
        name, number = spec.name or spec.kind, 1
        while not spec.name and (name in given or name in names):
            number += 1
            name = f"{spec.kind}{number}"
        names.append(name)
    return names

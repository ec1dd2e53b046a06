"""The notation for predictors: `[NAME=]KIND[:ARGUMENT]`, joined by commas."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from wfstdec.errors import WfstdecError

_SPEC = re.compile(
    r"\s*(?:(?P<name>[^\W\d][\w-]*)=)?(?P<kind>[\w-]+)\s*(?::(?P<argument>.*))?", re.DOTALL
)


class Spec(NamedTuple):
    name: str | None
    kind: str
    argument: str | None = None


def parse_specs(text: str, kinds: Collection[str]) -> list[Spec]:
    """Splits only at a comma that starts a SPEC, so an argument may hold commas."""
    specs: list[Spec] = []
    for part in text.split(","):
        match = _SPEC.fullmatch(part)
        if match and match["kind"].lower() in kinds:
            specs.append(Spec(match["name"], match["kind"].lower(), match["argument"]))
        elif specs and specs[-1].argument is not None:
            specs[-1] = specs[-1]._replace(argument=f"{specs[-1].argument},{part}")
        else:
            raise WfstdecError(describe_bad_spec(part, kinds))
    return specs


def path_of(argument: str) -> Path:
    """Reads a SPEC's argument as a path. It expands `~`, which no shell does inside a SPEC."""
    if "\0" in argument:
        raise WfstdecError(f"{argument!r} cannot be a path")
    # `Path.expanduser` would raise for `~old.txt`.
    return Path(os.path.expanduser(argument))  # noqa: PTH111


def describe_bad_spec(text: str, kinds: Collection[str]) -> str:
    match = _SPEC.fullmatch(text)
    cause = f"unknown kind of predictor {match['kind']!r}" if match else f"bad predictor {text!r}"
    return f"{cause}: a SPEC is [NAME=]KIND[:ARGUMENT], and the kinds are {', '.join(kinds)}"


def assign_names(specs: Sequence[Spec]) -> list[str]:
    """Names each predictor. The default is its kind: `nmt`, then `nmt2`, and so on."""
    explicit = Counter(spec.name for spec in specs if spec.name)
    for name, count in explicit.items():
        if count > 1:
            raise WfstdecError(f"two predictors are named {name!r}")
    names: list[str] = []
    for spec in specs:
        if spec.name:
            names.append(spec.name)
            continue
        name = spec.kind
        number = 1
        while name in explicit or name in names:
            number += 1
            name = f"{spec.kind}{number}"
        names.append(name)
    return names

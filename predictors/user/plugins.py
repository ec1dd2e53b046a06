"""Finds users' predictors: in a file, in a module, or by an entry point."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from wfstdec.core.protocol import Predictor
from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError

ENTRY_POINT_GROUP = "wfstdec.predictors"


def installed() -> dict[str, EntryPoint]:
    return {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def find(argument: str) -> Any:
    """The object that `FILE_OR_MODULE:NAME` names."""
    place, _, name = argument.rpartition(":")
    if not place or not name.isidentifier():
        raise WfstdecError(f"expected py:FILE_OR_MODULE:NAME, not py:{argument}")
    path = path_of(place)
    is_file = path.suffix == ".py" or len(path.parts) > 1
    module = _import_file(path) if is_file else _import_module(place)
    if not hasattr(module, name):
        raise WfstdecError(f"{place} defines no {name}: name a class or a function")
    return getattr(module, name)


def make(found: Any, arguments: Sequence[str], keys: Mapping[str, Any]) -> Predictor:
    """Calls a class or a function. A predictor that is made already takes no keys."""
    if isinstance(found, Predictor):
        if arguments or keys:
            raise WfstdecError("is an object, so it takes no keys: name its class instead")
        return found
    if callable(found):
        try:
            inspect.signature(found).bind(*arguments, **keys)
        except TypeError as error:
            raise WfstdecError(
                f"{error}: its arguments are given as --set NAME.KEY=VALUE"
            ) from None
        found = found(*arguments, **keys)
    if not isinstance(found, Predictor):
        raise WfstdecError(
            f"gave {type(found).__name__}: subclass wfstdec.PrefixPredictor or wfstdec.Predictor"
        )
    return found


def _import_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise WfstdecError(f"no module {name}: install it, or give a file's path") from None


def _import_file(path: Path) -> Any:
    # A name of its own keeps a file called `models.py` from replacing a real module.
    name = f"wfstdec_plugin_{abs(hash(path.resolve()))}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or not spec or not spec.loader:
        raise WfstdecError(f"there is no Python file {path}: check the path")
    # Like a script, it may import the files beside it.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

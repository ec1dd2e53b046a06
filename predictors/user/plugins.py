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
    """Returns the entry points of installed plug-ins, by the kind that each defines."""
    return {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def find(argument: str) -> Any:
    """Imports the object that `FILE_OR_MODULE:NAME` names."""
    location, _, name = argument.rpartition(":")
    if not location or not name.isidentifier():
        raise WfstdecError(f"expected py:FILE_OR_MODULE:NAME, not py:{argument}")
    path = path_of(location)
    is_file = path.suffix == ".py" or len(path.parts) > 1
    module = _import_file(path) if is_file else _import_module(location)
    if not hasattr(module, name):
        raise WfstdecError(f"{location} defines no {name}: name a class or a function")
    return getattr(module, name)


def instantiate(plugin: Any, arguments: Sequence[str], keys: Mapping[str, Any]) -> Predictor:
    """Calls a class or a function to get its predictor. A predictor is returned as it is."""
    if isinstance(plugin, Predictor):
        if arguments or keys:
            raise WfstdecError("is an object, so it takes no keys: name its class instead")
        return plugin
    predictor = plugin
    if callable(plugin):
        try:
            inspect.signature(plugin).bind(*arguments, **keys)
        except TypeError as error:
            raise WfstdecError(
                f"{error}: its arguments are given as --set NAME.KEY=VALUE"
            ) from None
        predictor = plugin(*arguments, **keys)
    if not isinstance(predictor, Predictor):
        raise WfstdecError(
            f"gave {type(predictor).__name__}: "
            "subclass wfstdec.PrefixPredictor or wfstdec.Predictor"
        )
    return predictor


def _import_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        # If the module exists and one of its own imports is missing, that error says more.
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
    folder = str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return module

"""Describes the public interface. Run as a script, it prints the record of a release."""

import importlib
import inspect
import json

import click

MODULES = ["wfstdec", "wfstdec.fsts", "wfstdec.testing", "wfstdec.tuning"]
# The manual shows this name, though no `__all__` has it.
OTHER_NAMES = ["wfstdec.options.Job"]
# The value of a flag that has no list of choices.
ANY = "*"


def interface():
    """A line for each thing that a program may rely on. A later release may only add lines."""
    from wfstdec.cli import main
    from wfstdec.predictors import kinds

    names = [f"{each}.{n}" for each in MODULES for n in importlib.import_module(each).__all__]
    lines = [line for name in names + OTHER_NAMES for line in _of_name(name)]
    lines += _of_command("wfstdec", main)
    lines += [f"predictor {kind}" for kind in kinds.names()]
    return sorted(set(lines))


def _of_name(name):
    module, _, last = name.rpartition(".")
    found = getattr(importlib.import_module(module), last)
    yield name
    if not inspect.isclass(found):
        yield from _of_parameters(name, found)
        return
    if hasattr(found, "model_fields"):
        yield from (f"{name}({key}=)" for key in found.model_fields)
        return
    for member in dir(found):
        value = getattr(found, member)
        is_ours = (getattr(value, "__module__", None) or "wfstdec").startswith("wfstdec")
        if not member.startswith("_") and is_ours and not hasattr(Exception, member):
            yield f"{name}.{member}"
        if (member == "__init__" or member[0] != "_") and inspect.isfunction(value) and is_ours:
            yield from _of_parameters(f"{name}.{member}", value)


def _of_parameters(name, function):
    parameters = inspect.signature(function).parameters.values()
    required = []
    for position, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name}({parameter.kind.description})"
            continue
        yield f"{name}({parameter.name}=)"
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{name}({position}: {parameter.name})"
        if parameter.default is parameter.empty:
            required.append(parameter.name)
        elif isinstance(parameter.default, str | int | float | None):
            yield f"{name}({parameter.name}={parameter.default!r})"
    yield f"{name} needs ({', '.join(required)})"


def _of_command(path, command):
    yield path
    for option in command.params:
        for flag in option.opts + option.secondary_opts if isinstance(option, click.Option) else ():
            yield f"{path} {flag}"
            choices = getattr(option.type, "choices", [ANY])
            yield from (f"{path} {flag} {each}" for each in choices)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _of_command(f"{path} {name}", subcommand)


if __name__ == "__main__":
    print(json.dumps(interface(), indent=0))

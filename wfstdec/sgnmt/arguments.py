"""Reads an SGNMT command line, and the config files that override it."""

import difflib
import re
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import yaml

from wfstdec.errors import WfstdecError
from wfstdec.sgnmt import refusals
from wfstdec.sgnmt.flags import FLAGS, NUMBERED, Flags, split_commas
from wfstdec.text.files import read_lines

_COMMAND_LINE = "the command line"
_NUMBERED_FLAG = re.compile(f"({'|'.join(NUMBERED)})([2-9]|1[0-2])")


class _Argument(NamedTuple):
    flag: str
    value: str
    origin: str  # the command line, or a line of a config file


def read_arguments(arguments: Sequence[str]) -> Flags:
    """Returns the checked flags. Of several values for one flag, the last counts."""
    given = {argument.flag: argument for argument in _parse_command_line(arguments)}
    config_paths: list[str] = []
    if "config_file" in given:
        for argument in _read_configs(given.pop("config_file").value, config_paths):
            given[argument.flag] = argument
    # A refused predictor comes first: it is the cause of its refused flags.
    refusals.refuse_unsupported_names({flag: argument.value for flag, argument in given.items()})
    values: dict[str, object] = {"config_file": tuple(config_paths)}
    numbered = {}
    for flag, value, origin in given.values():
        if flag in FLAGS:
            values[flag] = _parse_value(flag, value, origin)
        elif match := _NUMBERED_FLAG.fullmatch(flag):
            base_flag, number = match.groups()
            if not _is_unset(base_flag, value):
                numbered[base_flag, int(number)] = _parse_value(base_flag, value, origin)
        elif not refusals.is_harmless(flag, value):
            _refuse(flag, origin)
    flags = Flags().model_copy(update=values | {"numbered": numbered})
    _require_consistency(flags)
    return flags


def _parse_value(flag: str, value: str, origin: str) -> object:
    """Checks one flag alone, so that an error can name the line that it came from."""
    return getattr(Flags.checked({flag: value}, origin), flag)


def _is_unset(base_flag: str, value: str) -> bool:
    """Whether a numbered flag has its default, with which SGNMT uses the flag with no number."""
    is_integer = Flags.model_fields[base_flag].annotation is int
    return not value or (is_integer and value.strip() == "0")


def _parse_command_line(arguments: Sequence[str]) -> Iterator[_Argument]:
    words = deque(arguments)
    while words:
        word = words.popleft()
        if not word.startswith("--"):
            raise WfstdecError(f"expected a flag such as --predictors, not {word!r}")
        flag, equals, value = word[2:].partition("=")
        if equals:
            yield _Argument(flag, value, _COMMAND_LINE)
        elif words and not words[0].startswith("--"):
            yield _Argument(flag, words.popleft(), _COMMAND_LINE)
        elif flag in FLAGS or _NUMBERED_FLAG.fullmatch(flag) or refusals.is_harmless(flag, "1"):
            raise WfstdecError(f"--{flag} needs a value; a switch takes true or false")
        else:
            _refuse(flag, _COMMAND_LINE)


def _read_configs(
    comma_list: str, paths_read: list[str], included_by: tuple[Path, ...] = ()
) -> Iterator[_Argument]:
    """Yields the entries of the files and of those they include, and adds to `paths_read`."""
    for path in map(Path, split_commas(comma_list)):
        if path.resolve() in included_by:
            raise WfstdecError(f"{path} includes itself")
        paths_read.append(str(path))
        for argument in _read_config(path):
            if argument.flag == "config_file":
                yield from _read_configs(argument.value, paths_read, (*included_by, path.resolve()))
            else:
                yield argument


def _read_config(path: Path) -> Iterator[_Argument]:
    """Values stay as they are written: YAML would read the range `1:30` as the number 90."""
    root = _yaml_tree(path)
    if root is None:
        return
    if not isinstance(root, yaml.MappingNode):
        raise WfstdecError(f"{path}, line {root.start_mark.line + 1}: expected `flag: value`")
    for key, node in root.value:
        origin = f"{path}, line {key.start_mark.line + 1}"
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not all(isinstance(scalar, yaml.ScalarNode) for scalar in (key, *items)):
            raise WfstdecError(f"{origin}: expected `flag: value`")
        value = ",".join(item.value for item in items)
        if node.tag.endswith(":null"):
            value = ""
        elif node.tag.endswith(":bool") and value.lower() == "on":
            value = "true"
        yield _Argument(key.value, value, origin)


def _yaml_tree(path: Path) -> Any:
    # YAML takes no tab, even after a value.
    text = "\n".join(line.rstrip() for line in read_lines(path))
    try:
        return yaml.compose(text, yaml.SafeLoader)
    except RecursionError:
        raise WfstdecError(f"{path}: its brackets are nested too deeply") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{path}, line {mark.line + 1}" if mark else path
        reason = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise WfstdecError(f"{location}: not valid YAML: {reason}") from None


def _refuse(flag: str, origin: str) -> NoReturn:
    """Raises an error that names the flag's replacement, or else the flag that was meant."""
    dashes = "--" if origin == _COMMAND_LINE else ""
    location = "" if origin == _COMMAND_LINE else f"{origin}: "
    refusals.refuse_flag(flag, f"{location}{dashes}{flag}")
    base_flag = flag.rstrip("0123456789")
    if base_flag in NUMBERED:
        hint = f": {base_flag} is numbered 2 to 12"
    elif base_flag in FLAGS:
        hint = f": {base_flag} takes no number"
    elif similar := difflib.get_close_matches(flag, sorted(FLAGS), 1):
        hint = f": did you mean {dashes}{similar[0]}?"
    else:
        hint = ""
    raise WfstdecError(f"{location}unknown flag {dashes}{flag}{hint}")


def _require_consistency(flags: Flags) -> None:
    count = len(flags.predictors)
    weights = len(flags.predictor_weights)
    maps = len(flags.multiseg_tokenizations)
    if not count:
        raise WfstdecError("no predictors: give at least one, such as --predictors fst")
    if weights not in (0, count):
        raise WfstdecError(f"--predictor_weights has {weights} weight(s) for {count} predictor(s)")
    if flags.input_method == "file" and not flags.src_test:
        raise WfstdecError("no input: give --src_test FILE, or --input_method stdin")
    if flags.input_method == "dummy" and not flags.range:
        raise WfstdecError("--input_method dummy needs --range")
    if flags.decoder.endswith("beam") and not flags.beam:
        raise WfstdecError(f"--decoder {flags.decoder} needs a --beam of 1 or more")
    if flags.decoder == "simpledfs" and count > 1:
        raise WfstdecError("--decoder simpledfs takes one predictor: use --decoder dfs")
    if flags.decoder == "multisegbeam" and maps != count:
        raise WfstdecError(
            f"--multiseg_tokenizations has {maps} word map(s) for {count} predictor(s)"
        )
    if len(set(flags.outputs)) > 1 and "%s" not in flags.output_path:
        raise WfstdecError("--output_path needs %s, or the outputs would overwrite each other")
    if flags.min_ngram_order > flags.max_ngram_order:
        raise WfstdecError("--min_ngram_order is above --max_ngram_order")

"""Reads an SGNMT command line, and the config files that override it."""

import difflib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from wfstdec.errors import WfstdecError
from wfstdec.sgnmt import refusals
from wfstdec.sgnmt.flags import FLAGS, NUMBERED, Flags, split_commas
from wfstdec.text.files import read_lines

_COMMAND_LINE = "the command line"
_NUMBERED_FLAG = re.compile(f"({'|'.join(NUMBERED)})([2-9]|1[0-2])")


class _Given(NamedTuple):
    flag: str
    value: str
    origin: str


def read_arguments(arguments: Sequence[str]) -> Flags:
    given = {each.flag: each for each in _command_line(arguments)}
    configs: list[str] = []
    if "config_file" in given:
        listed = given.pop("config_file").value
        given |= {each.flag: each for each in _configs(listed, configs, ())}
    # A refused predictor comes first: it is the cause of its refused flags.
    refusals.refuse_unsupported_names({flag: each.value for flag, each in given.items()})
    values: dict[str, object] = {"config_file": tuple(configs)}
    numbered = {}
    for flag, value, origin in given.values():
        if flag in FLAGS:
            values[flag] = getattr(Flags.checked({flag: value}, origin), flag)
        elif match := _NUMBERED_FLAG.fullmatch(flag):
            if not _is_unset(match[1], value):
                checked = Flags.checked({match[1]: value}, origin)
                numbered[match[1], int(match[2])] = getattr(checked, match[1])
        elif not refusals.is_harmless(flag, value):
            _refuse(flag, origin)
    flags = Flags().model_copy(update=values | {"numbered": numbered})
    _require_agreement(flags)
    return flags


def _is_unset(base_flag: str, value: str) -> bool:
    """Whether a numbered flag has its default, with which SGNMT uses the flag with no number."""
    is_integer = Flags.model_fields[base_flag].annotation is int
    return not value or (is_integer and value.strip() == "0")


def _command_line(arguments: Sequence[str]) -> Iterator[_Given]:
    left = list(reversed(arguments))
    while left:
        word = left.pop()
        if not word.startswith("--"):
            raise WfstdecError(f"expected a flag such as --predictors, not {word!r}")
        flag, equals, value = word[2:].partition("=")
        if not equals and (not left or left[-1].startswith("--")):
            if flag in FLAGS or _NUMBERED_FLAG.fullmatch(flag) or refusals.is_harmless(flag, "1"):
                raise WfstdecError(f"--{flag} needs a value; a switch takes true or false")
            _refuse(flag, _COMMAND_LINE)
        yield _Given(flag, value if equals else left.pop(), _COMMAND_LINE)


def _configs(listed: str, read: list[str], including: tuple[Path, ...]) -> Iterator[_Given]:
    """The files' entries, in order. Their paths are added to `read`."""
    for path in map(Path, split_commas(listed)):
        if path.resolve() in including:
            raise WfstdecError(f"{path} includes itself")
        read.append(str(path))
        for entry in _config(path):
            if entry.flag == "config_file":
                yield from _configs(entry.value, read, (*including, path.resolve()))
            else:
                yield entry


def _config(path: Path) -> Iterator[_Given]:
    """Values stay as they are written: YAML would read the range `1:30` as the number 90."""
    try:
        # YAML takes no tab, even after a value.
        root = yaml.compose("\n".join(map(str.rstrip, read_lines(path))), yaml.SafeLoader)
    except RecursionError:
        raise WfstdecError(f"{path}: its brackets are nested too deeply") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        reason = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise WfstdecError(f"{place}: not valid YAML: {reason}") from None
    if root is None:
        return
    if not isinstance(root, yaml.MappingNode):
        raise WfstdecError(f"{path}, line {root.start_mark.line + 1}: expected `flag: value`")
    for key, node in root.value:
        origin = f"{path}, line {key.start_mark.line + 1}"
        parts = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not all(isinstance(each, yaml.ScalarNode) for each in (key, *parts)):
            raise WfstdecError(f"{origin}: expected `flag: value`")
        value = ",".join(part.value for part in parts)
        if node.tag.endswith(":null"):
            value = ""
        elif node.tag.endswith(":bool") and value.lower() == "on":
            value = "true"
        yield _Given(key.value, value, origin)


def _refuse(flag: str, origin: str) -> None:
    place, dashes = ("", "--") if origin == _COMMAND_LINE else (f"{origin}: ", "")
    refusals.refuse_flag(flag, f"{place}{dashes}{flag}")
    if (base := flag.rstrip("0123456789")) in FLAGS:
        hint = f": {base} " + ("is numbered 2 to 12" if base in NUMBERED else "takes no number")
    else:
        close = difflib.get_close_matches(flag, sorted(FLAGS), 1)
        hint = f": did you mean {dashes}{close[0]}?" if close else ""
    raise WfstdecError(f"{place}unknown flag {dashes}{flag}{hint}")


def _require_agreement(flags: Flags) -> None:
    count, weights = len(flags.predictors), len(flags.predictor_weights)
    maps = len(flags.multiseg_tokenizations)
    faults = {
        "no predictors: give at least one, such as --predictors fst": not count,
        f"--predictor_weights has {weights} weight(s) for {count} predictor(s)": (
            weights not in (0, count)
        ),
        "no input: give --src_test FILE, or --input_method stdin": (
            flags.input_method == "file" and not flags.src_test
        ),
        "--input_method dummy needs --range": flags.input_method == "dummy" and not flags.range,
        f"--decoder {flags.decoder} needs a --beam of 1 or more": (
            flags.decoder.endswith("beam") and not flags.beam
        ),
        "--decoder simpledfs takes one predictor: use --decoder dfs": (
            flags.decoder == "simpledfs" and count > 1
        ),
        f"--multiseg_tokenizations has {maps} word map(s) for {count} predictor(s)": (
            flags.decoder == "multisegbeam" and maps != count
        ),
        "--output_path needs %s, or the outputs would overwrite each other": (
            len(set(flags.outputs)) > 1 and "%s" not in flags.output_path
        ),
        "--min_ngram_order is above --max_ngram_order": (
            flags.min_ngram_order > flags.max_ngram_order
        ),
    }
    for message, is_at_fault in faults.items():
        if is_at_fault:
            raise WfstdecError(message)

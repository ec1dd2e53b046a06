"""Applies a user's `--set` to all the recipes of a study, so that they stay comparable."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from wfstdec.errors import WfstdecError
from wfstdec.text.settings import assign

Table = dict[str, Any]

_COMPARED = (
    *("training.batches_per_update", "target.representation"),
    *("model.kind", "model.encoder", "syntax.encoder", "syntax.control"),
    *("syntax.neighbourhood", "syntax.coverage", "syntax.tag_decoder"),
)
# Setting one of these where it is empty would add a part to a model, a baseline included.
_OF_A_PART = "syntax.factors", "syntax.parent_head_layer"
_LENGTHS = {"training.updates", "training.passes"}


def apply_assignments(
    tables: Mapping[str, Table],
    assignments: Sequence[str],
    fixed_keys: Mapping[str, Collection[str]],
) -> None:
    """Changes each run's table. `fixed_keys` are those that make a run what it is."""
    keys = [assignment.partition("=")[0].strip() for assignment in assignments]
    # A length that is given replaces both of a recipe's own.
    if _LENGTHS.intersection(keys):
        for table in tables.values():
            table["training"].update(updates=None, passes=None)
    for key, assignment in zip(keys, assignments, strict=True):
        section, _, name = key.partition(".")
        takers = {run: table for run, table in tables.items() if _has_key(table, section, name)}
        if _is_compared(key, [table[section][name] for table in takers.values()]):
            raise WfstdecError(f"--set {key}: the experiment compares its own values of this")
        if key in _OF_A_PART:
            takers = {
                run: table
                for run, table in takers.items()
                if table[section][name] not in (None, ()) and key not in fixed_keys[run]
            }
        if not takers:
            raise WfstdecError(f"--set {assignment!r}: no recipe has the key {key!r}")
        _assign_to_all(list(takers.values()), assignment, section, name)


def _is_compared(key: str, values: Sequence[object]) -> bool:
    # Only the lecture compares the kinds of position.
    return key in _COMPARED or (key == "model.positions" and len(set(values)) > 1)


def _assign_to_all(tables: Sequence[Table], assignment: str, section: str, name: str) -> None:
    """A learning rate or a seed is the first run's. The others keep their relation to it."""
    first = tables[0][section][name]
    for table in tables:
        old = table[section][name]
        assign(table, assignment)
        new = table[section][name]
        if name == "learning_rate" and isinstance(new, float | int):
            table[section][name] = new * (old / first)
        elif name == "seed" and isinstance(new, int):
            table[section][name] = new + (old - first)


def _has_key(table: Table, section: str, name: str) -> bool:
    return isinstance(table.get(section), dict) and name in table[section]

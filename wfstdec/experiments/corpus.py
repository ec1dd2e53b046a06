"""Finds an experiment's files, and points the bundled recipes at them."""

import re
import unicodedata
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wfstdec.errors import WfstdecError
from wfstdec.models.recipe import Recipe
from wfstdec.syntax.sentence_files import NO_PARSE, format_of, read_sentences, records
from wfstdec.syntax.sentences import as_sentence
from wfstdec.syntax.trees import unescape
from wfstdec.text.files import read_lines, require_equal_lengths
from wfstdec.text.settings import assign

_BUNDLED_FILE = re.compile(r"(train|dev|test)\.(ja|en)(\.ptb|\.conllu)?(\.gz)?")
_WRITTEN_WITHOUT_SPACES = ("ja", "zh")
_COMPARED = (
    *("training.seed", "training.batches_per_update", "target.representation"),
    *("model.kind", "model.encoder", "syntax.encoder", "syntax.control"),
    *("syntax.neighbourhood", "syntax.coverage", "syntax.tag_decoder"),
)
# Setting one of these where it is empty would add a part to a model, a baseline included.
_OF_A_PART = "syntax.factors", "syntax.parent_head_layer"
_ENDS = "training.updates", "training.passes"


class Bundled(NamedTuple):
    """A bundled recipe, and what a run changes in it."""

    name: str
    assignments: Sequence[str] = ()


class Corpus:
    """Files are asked for by their names in the bundled recipes, whose languages are ja and en."""

    def __init__(self, folder: Path, languages: Sequence[str]) -> None:
        self.folder = folder
        self._languages = dict(zip(("ja", "en"), languages, strict=True))
        self._used: dict[str, Path] = {}

    def path(self, bundled: str) -> Path:
        found = _BUNDLED_FILE.fullmatch(bundled)
        assert found
        return self._found(f"{found[1]}.{self._languages[found[2]]}{found[3] or ''}")

    def _found(self, name: str) -> Path:
        paths = [path for end in ("", ".gz") if (path := self.folder / f"{name}{end}").is_file()]
        if not paths:
            raise WfstdecError(
                f"{self.folder} has no {name} or {name}.gz; --languages sets how the names end"
            )
        return self._used.setdefault(name, paths[0])

    def checksums(self) -> dict[str, int]:
        """Of the text of all the files asked for so far. Also checks that they are aligned."""
        sums, counts = {}, dict[str, dict[str, int]]()
        for name, path in sorted(self._used.items()):
            sums[name] = count = 0
            for line in read_lines(path):
                sums[name], count = zlib.crc32(f"{line}\n".encode(), sums[name]), count + 1
            if not count:
                raise WfstdecError(f"{path} is empty")
            if format_of(path) == "conllu":
                count = sum(1 for _ in records(path, "conllu"))
            counts.setdefault(name.partition(".")[0], {})[str(path)] = count
        for split in counts.values():
            require_equal_lengths(split)
        return sums

    def check_annotation(self) -> None:
        """Annotation of other sentences would only make syntax look harmful."""
        for name, path in sorted(self._used.items()):
            if (form := format_of(path)) == "text":
                continue
            text = self._found(name.rpartition(".")[0])
            rows = zip(records(path, form), read_sentences(path), read_lines(text), strict=False)
            for number, (record, parsed, line) in enumerate(rows, 1):
                sentence = as_sentence(parsed)
                if sentence.error and not sentence.error.endswith(NO_PARSE):
                    raise WfstdecError(sentence.error)
                if sentence.words and _letters(sentence.text) != _letters(line):
                    raise WfstdecError(
                        f"{path}, line {record[0][0]}: this annotates {sentence.text!r}, "
                        f"which is not line {number} of {text}"
                    )

    def recipes(
        self, bundled: Mapping[str, Bundled], assignments: Sequence[str]
    ) -> dict[str, Recipe]:
        """By the name of the run. A learning rate is the first run's, and the others keep their
        ratios to it. Updates or passes that are given replace both of a recipe's own."""
        tables = {
            run: Recipe.load(Path(name), own).model_dump() for run, (name, own) in bundled.items()
        }
        for table in tables.values():
            source = table["source"]
            language = self._languages[source["train"].split(".")[1]]
            source["remove_spaces"] &= language in _WRITTEN_WITHOUT_SPACES
            for side in (source, table["target"]):
                for key, value in side.items():
                    if isinstance(value, str) and _BUNDLED_FILE.fullmatch(value):
                        side[key] = self.path(value).name
        keys = [assignment.partition("=")[0].strip() for assignment in assignments]
        for table in tables.values() if {*keys} & {*_ENDS} else ():
            table["training"].update(updates=None, passes=None)
        for key, assignment in zip(keys, assignments, strict=True):
            if key in _COMPARED:
                raise WfstdecError(f"--set {key}: the experiment compares its own values of this")
            section, _, leaf = key.partition(".")
            takers = [table for table in tables.values() if leaf in _keys(table.get(section))]
            if key in _OF_A_PART:
                takers = [table for table in takers if table[section][leaf] not in (None, ())]
            rates = [table["training"]["learning_rate"] for table in takers]
            for table, rate in zip(takers, rates, strict=True):
                assign(table, assignment)
                if leaf == "learning_rate" and isinstance(table[section][leaf], float | int):
                    table[section][leaf] *= rate / rates[0]
            if not takers:
                raise WfstdecError(f"--set {assignment!r}: no recipe has the key {key!r}")
        return {run: Recipe.checked(table, f"{run} with --set") for run, table in tables.items()}


def _letters(text: str) -> str:
    """Parsers change case, spaces, quotes and brackets."""
    plain = unicodedata.normalize("NFKC", "".join(map(unescape, text.split())))
    return "".join(filter(str.isalnum, plain.casefold()))


def _keys(section: object) -> Sequence[str]:
    return list(section) if isinstance(section, dict) else ()

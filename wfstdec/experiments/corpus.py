"""Finds an experiment's files, and points the bundled recipes at them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wfstdec.annotation.folder import read_manifest
from wfstdec.annotation.overlap import letters
from wfstdec.errors import WfstdecError
from wfstdec.experiments.assignments import apply_assignments
from wfstdec.models.recipe import BleuTokenizer, Recipe
from wfstdec.syntax.sentence_files import NO_PARSE, format_of, read_sentences, records
from wfstdec.syntax.sentences import as_sentence
from wfstdec.syntax.trees import unescape
from wfstdec.text.files import count_and_checksum, read_lines, require_equal_lengths

_BUNDLED_LANGUAGES = "ja", "en"
_BUNDLED_FILE = re.compile(r"(train|dev|test)\.(ja|en)(\.ptb|\.conllu)?(\.gz)?")
_WRITTEN_WITHOUT_SPACES = "ja", "zh"


class Bundled(NamedTuple):
    """A bundled recipe, and what a run changes in it."""

    name: str
    assignments: Sequence[str] = ()

    def changed(self, assignment: str) -> "Bundled":
        return Bundled(self.name, [*self.assignments, assignment])


class Corpus:
    """An experiment's parsed corpus.

    Files are asked for by their names in the bundled recipes, whose languages are ja and en.

    A folder from `annotate` has raw text, with its tokens in `.tok` files. There, the models are
    taught to write raw text if `writes_raw_text`, and tokens if not.
    """

    def __init__(
        self, folder: Path, languages: Sequence[str] | None, writes_raw_text: bool = True
    ) -> None:
        self.folder = folder
        manifest = read_manifest(folder)
        if manifest and not manifest.is_complete:
            raise WfstdecError(f"{folder} is unfinished: repeat the `wfstdec annotate` command")
        languages = languages or (manifest.request.languages if manifest else _BUNDLED_LANGUAGES)
        self._languages = dict(zip(_BUNDLED_LANGUAGES, languages, strict=True))
        self._has_raw_text = manifest is not None and not manifest.request.tokenised
        self._writes_raw_text = self._has_raw_text and writes_raw_text
        self.bleu_tokenizer: BleuTokenizer = "none"
        if manifest and self._writes_raw_text:
            self.bleu_tokenizer = manifest.request.bleu_tokenizer
        self._used: dict[str, Path] = {}

    def path(self, bundled: str) -> Path:
        return self._find(self._name(bundled))

    def reference_path(self, bundled: str) -> Path:
        """Finds the target text in the form that the models write."""
        return self.path(bundled) if self._writes_raw_text else self._tokens_path(bundled)

    def checksums(self) -> dict[str, int]:
        """Sums the text of all the files asked for so far, and checks that they are aligned."""
        sums = {}
        counts_by_split: dict[str, dict[str, int]] = {}
        for name, path in sorted(self._used.items()):
            count, sums[name] = count_and_checksum(path)
            if format_of(path) == "conllu":
                count = sum(1 for _ in records(path, "conllu"))
            counts_by_split.setdefault(name.partition(".")[0], {})[str(path)] = count
        for counts in counts_by_split.values():
            require_equal_lengths(counts)
        return sums

    def check_annotation(self) -> None:
        """Refuses annotation of other sentences, which would only make syntax look harmful."""
        for name, path in sorted(self._used.items()):
            form = format_of(path)
            if form == "text":
                continue
            text = self._find(name.rpartition(".")[0])
            rows = zip(records(path, form), read_sentences(path), read_lines(text), strict=False)
            for number, (record, parsed, line) in enumerate(rows, 1):
                sentence = as_sentence(parsed)
                if sentence.error and not sentence.error.endswith(NO_PARSE):
                    raise WfstdecError(sentence.error)
                # Parsers change case, spaces, quotes and brackets.
                if sentence.words and letters(unescape(sentence.text)) != letters(unescape(line)):
                    raise WfstdecError(
                        f"{path}, line {record[0][0]}: this annotates {sentence.text!r}, "
                        f"which is not line {number} of {text}"
                    )

    def recipes(
        self, bundled: Mapping[str, Bundled], assignments: Sequence[str]
    ) -> dict[str, Recipe]:
        """Returns each run's recipe, with this folder's files and the user's `--set`."""
        tables = {}
        for run, (name, changes) in bundled.items():
            tables[run] = Recipe.load(Path(name), changes).model_dump()
            self._name_source_files(tables[run]["source"])
            self._name_target_files(tables[run]["target"])
            tables[run]["training"]["dev_tokenize"] = self.bleu_tokenizer
        fixed_keys = {
            run: {change.partition("=")[0] for change in changes}
            for run, (_, changes) in bundled.items()
        }
        apply_assignments(tables, assignments, fixed_keys)
        return {run: Recipe.checked(table, f"{run} with --set") for run, table in tables.items()}

    def _name_source_files(self, side: dict[str, Any]) -> None:
        language = self._languages[side["train"].split(".")[1]]
        side["remove_spaces"] &= language in _WRITTEN_WITHOUT_SPACES
        for key in ("train", "dev", "subword_text"):
            if side[key]:
                side[key] = self.path(side[key]).name

    def _name_target_files(self, side: dict[str, Any]) -> None:
        if self._writes_raw_text:
            language = side["train"].split(".")[1]
            side["train_text"] = self.path(f"train.{language}").name
            side["dev_text"] = self.path(f"dev.{language}").name
            # Subwords are then learnt from the words and their spacing, which all runs share.
            side["subword_text"] = None
        for key in ("train", "dev", "subword_text"):
            if side[key]:
                is_text = format_of(side[key]) == "text"
                side[key] = (self._tokens_path if is_text else self.path)(side[key]).name

    def _tokens_path(self, bundled: str) -> Path:
        return self._find(self._name(bundled) + (".tok" if self._has_raw_text else ""))

    def _name(self, bundled: str) -> str:
        match = _BUNDLED_FILE.fullmatch(bundled)
        assert match
        split, language, ending, _ = match.groups("")
        return f"{split}.{self._languages[language]}{ending}"

    def _find(self, name: str) -> Path:
        paths = [self.folder / name, self.folder / f"{name}.gz"]
        path = next(filter(Path.is_file, paths), None)
        if path is None:
            has_text = (self.folder / name.rpartition(".")[0]).is_file()
            hint = "that side needs a parse" if has_text else "--languages sets how the names end"
            raise WfstdecError(f"{self.folder} has no {name} or {name}.gz; {hint}")
        return self._used.setdefault(name, path)

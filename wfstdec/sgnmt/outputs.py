"""SGNMT's output formats: `text` and `nbest` are files, and the rest are folders of files."""

import glob
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pynini

from wfstdec.commands.formats import format_result
from wfstdec.core.results import Hypothesis, PredictorScore, Result
from wfstdec.core.specs import Spec, assign_names
from wfstdec.errors import WfstdecError
from wfstdec.sgnmt.flags import Flags
from wfstdec.sgnmt.ids import LINE_NUMBER
from wfstdec.sgnmt.searching import Translation
from wfstdec.sgnmt.wordmaps import Spelling
from wfstdec.text.files import line_writer
from wfstdec.text.overwriting import STDIN, identity

# These formats have a file for each line, such as 1.fst.
_SUFFIXES = {"sfst": "fst", "ngram": "txt", "timecsv": "csv"}


class Outputs:
    """Writes each sentence's results in the formats that the flags ask for.

    With no `--outputs`, the text goes to standard output. `stack` closes the files.
    """

    def __init__(
        self, flags: Flags, spelling: Spelling, weights: Sequence[float], stack: ExitStack
    ) -> None:
        self._flags = flags
        self._weights = weights
        self._spelling = Spelling() if flags.postprocessing == "id" else spelling
        self._names = assign_names([Spec(None, name) for name in flags.predictors])
        paths = {form: Path(flags.output_path.replace("%s", form)) for form in flags.outputs}
        _refuse_overwriting(paths, flags)
        self._folders = {form: path for form, path in paths.items() if form in _SUFFIXES}
        for folder in self._folders.values():
            if folder.is_file():
                raise WfstdecError(f"cannot make the folder {folder}: it is a file")
        self._writers: dict[str, Callable[[str], None]] = {}
        if not paths:
            self._writers["text"] = stack.enter_context(line_writer(None))
        for form, path in paths.items():
            if form not in _SUFFIXES:
                self._writers[form] = stack.enter_context(line_writer(path))
        for folder in self._folders.values():
            folder.mkdir(parents=True, exist_ok=True)

    def write(self, line: int, translations: list[Translation]) -> None:
        result = Result(line, None, list(map(self._hypothesis, translations)))
        for form, write in self._writers.items():
            for text in format_result(result, form, False):
                write(text)
        if not translations:
            return
        for form, folder in self._folders.items():
            path = folder / f"{line + 1}.{_SUFFIXES[form]}"
            if form == "sfst":
                path.write_bytes(self._lattice(translations).write_to_string())
            elif form == "ngram":
                _write_rows(path, self._ngram_posteriors(translations))
            else:
                _write_rows(path, self._running_scores(translations))

    def _hypothesis(self, translation: Translation) -> Hypothesis:
        tokens = translation.tokens
        truncated = tokens[-1] != self._flags.reserved.eos
        if self._flags.remove_eos and not truncated:
            tokens = tokens[:-1]
        # Adding zero turns -0.0 into 0.0.
        totals = (translation.steps.sum(0) + 0.0).tolist()
        # SGNMT prints `fsttok_fst` as `fsttok0fst`.
        scores = {
            name.replace("_", "0"): PredictorScore(total, [])
            for name, total in zip(self._names, totals, strict=True)
        }
        return Hypothesis(self._spelling.text(tokens), translation.score + 0.0, truncated, scores)

    def _with_bos_and_eos(self, translation: Translation) -> tuple[int, ...]:
        bos, eos, _ = self._flags.reserved
        return (bos, *(token for token in translation.tokens if token != eos), eos)

    def _lattice(self, translations: list[Translation]) -> pynini.Fst:
        fst = pynini.Fst()
        fst.set_start(fst.add_state())
        children: dict[tuple[int, int], int] = {}
        for translation in translations:
            state = 0
            for token in self._with_bos_and_eos(translation):
                if (state, token) not in children:
                    children[state, token] = fst.add_state()
                    fst.add_arc(state, pynini.Arc(token, token, 0, children[state, token]))
                state = children[state, token]
            fst.set_final(state, -translation.score)
        return fst.minimize(delta=1e-6).topsort()

    def _ngram_posteriors(self, translations: list[Translation]) -> list[str]:
        """An n-gram's posterior is the softmax mass of the translations that contain it."""
        scores = np.array([translation.score for translation in translations])
        probabilities = np.exp(scores - np.logaddexp.reduce(scores))
        masses: dict[tuple[int, ...], float] = defaultdict(float)
        for translation, probability in zip(translations, probabilities, strict=True):
            ngrams = self._ngrams(self._with_bos_and_eos(translation))
            for ngram in dict.fromkeys(ngrams):
                masses[ngram] += probability
        return [f"{' '.join(map(str, ngram))} : {mass:.6f}" for ngram, mass in masses.items()]

    def _ngrams(self, tokens: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        for end in range(1, len(tokens) + 1):
            longest = min(self._flags.max_ngram_order, end)
            for order in range(self._flags.min_ngram_order, longest + 1):
                yield tokens[end - order : end]

    def _running_scores(self, translations: list[Translation]) -> list[str]:
        """Returns the rows of `timecsv`: each predictor's score so far, and its weight, by step."""
        length = max(len(translation.tokens) for translation in translations)
        header = ["Time"]
        rows = [[str(time)] for time in range(length)]
        for rank, translation in enumerate(translations, 1):
            header += [f"{name}-{rank}" for name in self._names]
            header += [f"{name}-{rank}_weight" for name in self._names]
            sums = translation.steps.cumsum(0) + 0.0
            for time, row in enumerate(rows):
                if time < len(sums):
                    row += [f"{number:.6f}" for number in (*sums[time], *self._weights)]
                else:
                    row += ["-"] * 2 * len(self._names)
        return ["\t".join(row) for row in (header, *rows)]


def _write_rows(path: Path, rows: list[str]) -> None:
    path.write_text("".join(f"{row}\n" for row in rows), newline="\n")


def _refuse_overwriting(outputs: dict[str, Path], flags: Flags) -> None:
    inputs = {identity(path) for path in _input_files(flags)}
    if flags.input_method == "stdin":
        inputs.add(identity(STDIN))
    for form, output in outputs.items():
        written = output.glob(f"[0-9]*.{_SUFFIXES[form]}") if form in _SUFFIXES else [output]
        for path in written:
            if path.is_file() and identity(path) in inputs:
                raise WfstdecError(f"{path} is also an input: choose another --output_path")


def _input_files(flags: Flags) -> Iterator[Path]:
    """Yields the files that the flags name, for any line, and those in any folder they name."""
    for pattern in flags.input_paths():
        wildcard = "[0-9]*".join(map(glob.escape, LINE_NUMBER.split(pattern)))
        for path in map(Path, glob.glob(wildcard)):  # noqa: PTH207 (it may be absolute)
            if path.is_dir():
                yield from path.iterdir()
            else:
                yield path

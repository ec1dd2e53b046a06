"""SGNMT's output formats: `text` and `nbest` are files, and the rest folders of a file a line."""

import glob
from collections import defaultdict
from collections.abc import Callable, Sequence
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

_SUFFIXES = {"sfst": "fst", "ngram": "txt", "timecsv": "csv"}


class Outputs:
    """With no `--outputs`, the text goes to standard output. `closing` closes the files."""

    def __init__(
        self, flags: Flags, spelling: Spelling, weights: Sequence[float], closing: ExitStack
    ) -> None:
        self._flags, self._weights = flags, weights
        self._spelling = Spelling() if flags.postprocessing == "id" else spelling
        self._names = assign_names([Spec(None, name) for name in flags.predictors])
        paths = {form: Path(flags.output_path.replace("%s", form)) for form in flags.outputs}
        _refuse_overwriting(paths, flags)
        self._folders = {form: path for form, path in paths.items() if form in _SUFFIXES}
        for folder in self._folders.values():
            if folder.is_file():
                raise WfstdecError(f"cannot make the folder {folder}: it is a file")
        files = {form: path for form, path in paths.items() if form not in _SUFFIXES}
        self._writers: dict[str, Callable[[str], None]] = {
            form: closing.enter_context(line_writer(files.get(form)))
            for form in (files if paths else ["text"])
        }
        for folder in self._folders.values():
            folder.mkdir(parents=True, exist_ok=True)

    def write(self, line: int, translations: list[Translation]) -> None:
        result = Result(line, None, list(map(self._hypothesis, translations)))
        for form, write in self._writers.items():
            for text in format_result(result, form, False):
                write(text)
        for form, folder in self._folders.items() if translations else ():
            path = folder / f"{line + 1}.{_SUFFIXES[form]}"
            if form == "sfst":
                path.write_bytes(self._lattice(translations).write_to_string())
            else:
                rows = (self._ngrams if form == "ngram" else self._timeline)(translations)
                path.write_text("".join(f"{row}\n" for row in rows), newline="\n")

    def _hypothesis(self, translation: Translation) -> Hypothesis:
        tokens, eos = translation.tokens, self._flags.reserved.eos
        truncated = tokens[-1] != eos
        shown = tokens[:-1] if self._flags.remove_eos and not truncated else tokens
        # Adding zero turns -0.0 into 0.0.
        sums = (translation.steps.sum(0) + 0.0).tolist()
        scores = {
            name.replace("_", "0"): PredictorScore(own, [])
            for name, own in zip(self._names, sums, strict=True)
        }
        return Hypothesis(self._spelling.text(shown), translation.score + 0.0, truncated, scores)

    def _marked(self, translation: Translation) -> tuple[int, ...]:
        bos, eos, _ = self._flags.reserved
        return (bos, *(token for token in translation.tokens if token != eos), eos)

    def _lattice(self, translations: list[Translation]) -> pynini.Fst:
        fst = pynini.Fst()
        fst.set_start(fst.add_state())
        children: dict[tuple[int, int], int] = {}
        for translation in translations:
            state = 0
            for token in self._marked(translation):
                if (state, token) not in children:
                    children[state, token] = fst.add_state()
                    fst.add_arc(state, pynini.Arc(token, token, 0, children[state, token]))
                state = children[state, token]
            fst.set_final(state, -translation.score)
        return fst.minimize(delta=1e-6).topsort()

    def _ngrams(self, translations: list[Translation]) -> list[str]:
        scores = np.array([each.score for each in translations])
        shares = np.exp(scores - np.logaddexp.reduce(scores))
        shortest, longest = self._flags.min_ngram_order, self._flags.max_ngram_order
        masses: dict[tuple[int, ...], float] = defaultdict(float)
        for tokens, share in zip(map(self._marked, translations), shares, strict=True):
            ngrams = (
                tokens[end - order : end]
                for end in range(1, len(tokens) + 1)
                for order in range(shortest, min(longest, end) + 1)
            )
            for ngram in dict.fromkeys(ngrams):
                masses[ngram] += share
        return [f"{' '.join(map(str, ngram))} : {mass:.6f}" for ngram, mass in masses.items()]

    def _timeline(self, translations: list[Translation]) -> list[str]:
        length = max(len(each.tokens) for each in translations)
        rows = [["Time"], *([str(time)] for time in range(length))]
        for rank, translation in enumerate(translations, 1):
            rows[0] += [f"{name}-{rank}{end}" for end in ("", "_weight") for name in self._names]
            sums = translation.steps.cumsum(0) + 0.0
            for time, row in enumerate(rows[1:]):
                if time < len(sums):
                    row += [f"{number:.6f}" for number in (*sums[time], *self._weights)]
                else:
                    row += ["-"] * 2 * len(self._names)
        return ["\t".join(row) for row in rows]


def _refuse_overwriting(outputs: dict[str, Path], flags: Flags) -> None:
    inputs = {identity(STDIN)} if flags.input_method == "stdin" else set()
    for pattern in flags.input_paths():
        wildcard = "[0-9]*".join(map(glob.escape, LINE_NUMBER.split(pattern)))
        for path in map(Path, glob.glob(wildcard)):  # noqa: PTH207 (it may be absolute)
            inputs |= set(map(identity, path.iterdir() if path.is_dir() else [path]))
    for form, output in outputs.items():
        for path in output.glob(f"[0-9]*.{_SUFFIXES[form]}") if form in _SUFFIXES else [output]:
            if path.is_file() and identity(path) in inputs:
                raise WfstdecError(f"{path} is also an input: choose another --output_path")

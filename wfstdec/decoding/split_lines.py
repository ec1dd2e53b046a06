"""Decodes the sentences of split lines, each with its share of the line's constraints."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.results import Result
from wfstdec.decoding.batch_search import BatchSearcher
from wfstdec.decoding.constraints import Constraints, LineAutomata
from wfstdec.decoding.input_lines import Skipped, Task
from wfstdec.decoding.scheduling import batches_by_length
from wfstdec.decoding.sentence_joining import join_results
from wfstdec.errors import WfstdecError
from wfstdec.fsts.runtime.automata.markup import Copy
from wfstdec.fsts.runtime.automata.phrases import Prefix, RequiredPhrases
from wfstdec.fsts.runtime.automata.scanning import printed
from wfstdec.options import Options

_OF_WHOLE_LINE = "describes the whole line, which --split-sentences has split"


class _Term(NamedTuple):
    """One use of a term that is given for a whole line, so that any sentence may hold it."""

    predictor_name: str
    automaton: RequiredPhrases


class _SplitLine(NamedTuple):
    sentences: list[Task]
    terms: list[_Term]
    error: str | None = None


class SplitLineSearcher:
    def __init__(self, searcher: BatchSearcher, constraints: Constraints, options: Options) -> None:
        self._searcher = searcher
        self._constraints = constraints
        self._options = options

    def solve(self, tasks: list[Task]) -> list[Result]:
        """Returns a result for each task. A batch with no split line is passed straight on."""
        if not any(task.sentences for task in tasks):
            return self._searcher.solve(tasks, self._constraints)
        lines = [self._share_constraints(task) for task in tasks]
        sentences = [sentence for line in lines for sentence in line.sentences]
        sentence_results = iter(self._solve_in_batches(sentences))
        results = []
        for task, line in zip(tasks, lines, strict=True):
            parts = [next(sentence_results) for _ in line.sentences]
            if line.terms and not any(part.error for part in parts):
                parts = self._with_terms(line, parts)
            results.append(self._joined(task, parts, line.error) if task.sentences else parts[0])
        return results

    def _solve_in_batches(self, tasks: Sequence[Task]) -> list[Result]:
        lengths = [task.source_length for task in tasks]
        by_index: dict[int, Result] = {}
        for indices in batches_by_length(lengths, self._options.batch_size):
            results = self._searcher.solve([tasks[index] for index in indices], self._constraints)
            by_index.update(zip(indices, results, strict=True))
        return [by_index[index] for index in range(len(tasks))]

    def _share_constraints(self, task: Task) -> _SplitLine:
        if not task.sentences:
            return _SplitLine([task], [])
        try:
            by_sentence = [self._constraints.automata(part.source) for part in task.sentences]
            terms = self._extract_terms(task, by_sentence)
        except WfstdecError as error:
            return _SplitLine([], [], str(error))
        sentences = [
            sentence._replace(automata=automata)
            for sentence, automata in zip(task.sentences, by_sentence, strict=True)
        ]
        return _SplitLine(sentences, terms)

    def _extract_terms(self, task: Task, by_sentence: list[LineAutomata]) -> list[_Term]:
        """Removes the line's terms from the sentences' automata, and returns them.

        A prefix stays with the first sentence alone. The rest, such as bans, hold for each.
        """
        terms = []
        for member in self._constraints.members:
            name = member.name
            if member.source.reads_source:
                _require_placeholders_in_sentences(name, task, by_sentence)
                continue
            for automaton in by_sentence[0][name]:
                if automaton.prescribes_text:
                    raise WfstdecError(f"{name} {_OF_WHOLE_LINE}")
                if isinstance(automaton, RequiredPhrases):
                    terms += [_Term(name, automaton)] * automaton.count
            for number, automata in enumerate(by_sentence):
                dropped = RequiredPhrases if number == 0 else (RequiredPhrases, Prefix)
                automata[name] = [
                    automaton for automaton in automata[name] if not isinstance(automaton, dropped)
                ]
        return terms

    def _with_terms(self, line: _SplitLine, without_terms: list[Result]) -> list[Result]:
        """Gives each term to a sentence that has it anyway, or else to the one that loses least."""
        assigned: list[list[_Term]] = [[] for _ in line.sentences]
        missing = []
        for term in line.terms:
            for terms, result in zip(assigned, without_terms, strict=True):
                once_more = term.automaton.times(terms.count(term) + 1)
                if once_more.score(result.text) == 0:
                    terms.append(term)
                    break
            else:
                missing.append(term)
        if not missing:
            return without_terms

        trials = []
        for term in missing:
            for sentence, terms in zip(line.sentences, assigned, strict=True):
                trials.append(_requiring(sentence, [*terms, term]))
        trial_results = iter(self._solve_in_batches(trials))
        for term in missing:
            gains = [_total(next(trial_results)) - _total(result) for result in without_terms]
            assigned[gains.index(max(gains))].append(term)
        return self._solve_in_batches(list(map(_requiring, line.sentences, assigned)))

    def _joined(self, task: Task, parts: list[Result], error: str | None) -> Result:
        for number, part in enumerate(parts, 1):
            if part.error and not error:
                error = f"sentence {number}: {part.error}"
        if error:
            skipped = Skipped(task.source.line, error)
            return self._searcher.skipped_result(skipped, self._constraints)
        return join_results(task, parts, self._options)


def _require_placeholders_in_sentences(
    name: str, task: Task, by_sentence: list[LineAutomata]
) -> None:
    """Refuses placeholders that are listed for a whole line, which each sentence would copy."""
    for sentence, automata in zip(task.sentences, by_sentence, strict=True):
        text = printed(sentence.source.text)
        for automaton in automata[name]:
            placeholders = automaton.placeholders if isinstance(automaton, Copy) else ()
            if any(placeholder.text not in text for placeholder in placeholders):
                raise WfstdecError(f"{name} {_OF_WHOLE_LINE}")


def _requiring(sentence: Task, terms: list[_Term]) -> Task:
    """Returns a copy of the sentence's task that requires these terms too."""
    automata = {name: list(existing) for name, existing in (sentence.automata or {}).items()}
    for term, count in Counter(terms).items():
        automata[term.predictor_name].append(term.automaton.times(count))
    return sentence._replace(automata=automata)


def _total(result: Result) -> float:
    """This leaves out the length penalty, which would give every term to the longest sentence."""
    if not result.hypotheses:
        return FORBIDDEN
    return sum(part.score for part in result.hypotheses[0].predictors.values())

"""Decodes the sentences of split lines, each with its share of the line's constraints."""

import operator
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.results import Hypothesis, Link, PredictorScore, Result
from wfstdec.decoding.constraints import Constraints, LineAutomata
from wfstdec.decoding.scheduling import batches_by_length
from wfstdec.decoding.solver import Solver
from wfstdec.decoding.tasks import Skipped, Task
from wfstdec.errors import WfstdecError
from wfstdec.fsts.runtime.automata.markup import Copy
from wfstdec.fsts.runtime.automata.phrases import Prefix, RequiredPhrases
from wfstdec.fsts.runtime.automata.scanning import printed
from wfstdec.options import Options
from wfstdec.text.sentences import join_sentences

_OF_WHOLE_LINE = "describes the whole line, which --split-sentences has split"


class _Term(NamedTuple):
    """One use of a term that is given for a whole line, with no word on which sentence needs it."""

    name: str  # of its predictor
    automaton: RequiredPhrases


class _Line(NamedTuple):
    sentences: list[Task]
    terms: list[_Term]
    error: str | None = None


class SentenceSolver:
    def __init__(self, solver: Solver, constraints: Constraints, options: Options) -> None:
        self._solver = solver
        self._constraints = constraints
        self._options = options

    def solve(self, tasks: list[Task]) -> list[Result]:
        if not any(task.sentences for task in tasks):
            return self._solver.solve(tasks, self._constraints)
        lines = list(map(self._shared_out, tasks))
        found = iter(self._in_batches([each for line in lines for each in line.sentences]))
        results = []
        for task, line in zip(tasks, lines, strict=True):
            parts = [next(found) for _ in line.sentences]
            if line.terms and not any(part.error for part in parts):
                parts = self._with_terms(line, parts)
            results.append(self._joined(task, parts, line.error) if task.sentences else parts[0])
        return results

    def _in_batches(self, tasks: Sequence[Task]) -> list[Result]:
        lengths = [task.source_length for task in tasks]
        results: dict[int, Result] = {}
        for batch in batches_by_length(lengths, self._options.batch_size):
            solved = self._solver.solve([tasks[index] for index in batch], self._constraints)
            results.update(zip(batch, solved, strict=True))
        return [results[index] for index in range(len(tasks))]

    def _shared_out(self, task: Task) -> _Line:
        if not task.sentences:
            return _Line([task], [])
        try:
            every = [self._constraints.automata(each.source) for each in task.sentences]
            terms = self._take_line_parts(task, every)
        except WfstdecError as error:
            return _Line([], [], str(error))
        pairs = zip(task.sentences, every, strict=True)
        return _Line([sentence._replace(automata=own) for sentence, own in pairs], terms)

    def _take_line_parts(self, task: Task, every: list[LineAutomata]) -> list[_Term]:
        """Leaves each sentence the automata that hold for it alone, and returns the terms."""
        terms = []
        for name, source, _ in self._constraints.members:
            if source.reads_source:
                _require_own_placeholders(name, task, every)
                continue
            for automaton in every[0][name]:
                if automaton.prescribes_text:
                    raise WfstdecError(f"{name} {_OF_WHOLE_LINE}")
                if isinstance(automaton, RequiredPhrases):
                    terms += [_Term(name, automaton)] * automaton.count
            for number, automata in enumerate(every):
                dropped = (RequiredPhrases, Prefix) if number else RequiredPhrases
                automata[name] = [each for each in automata[name] if not isinstance(each, dropped)]
        return terms

    def _with_terms(self, line: _Line, free: list[Result]) -> list[Result]:
        """A term goes to a sentence that has it anyway, or else to the one that loses least."""
        uses: list[list[_Term]] = [[] for _ in free]
        missing: list[_Term] = []
        for term in line.terms:
            holders = (
                number
                for number, result in enumerate(free)
                if term.automaton.times(uses[number].count(term) + 1).score(result.text) == 0
            )
            holder = next(holders, None)
            (missing if holder is None else uses[holder]).append(term)
        if not missing:
            return free

        trials = [
            _requiring(sentence, [*own, term])
            for term in missing
            for sentence, own in zip(line.sentences, uses, strict=True)
        ]
        tried = iter(self._in_batches(trials))
        for term in missing:
            gains = [_total(next(tried)) - _total(result) for result in free]
            uses[gains.index(max(gains))].append(term)
        return self._in_batches(list(map(_requiring, line.sentences, uses)))

    def _joined(self, task: Task, parts: list[Result], error: str | None) -> Result:
        errors = (f"sentence {n}: {part.error}" for n, part in enumerate(parts, 1) if part.error)
        error = error or next(errors, None)
        if error:
            return self._solver.unsearched(Skipped(task.source.line, error), self._constraints)
        choices = self._choices([part.hypotheses for part in parts], task.source.line)
        return Result(task.source.line, None, [_as_one(task, each) for each in choices])

    def _choices(self, lists: list[list[Hypothesis]], line: int) -> list[list[Hypothesis]]:
        """The best ways to take a hypothesis from each list."""
        options = self._options
        is_sampled = options.search == "sample"
        is_by_mbr = options.select == "mbr"
        if is_sampled and not is_by_mbr and options.nbest == options.draws:
            return _independent_draws(lists, f"{options.seed} {line}")
        # MBR's ranks go in step, and so do draws of which only the best were kept.
        if is_sampled or is_by_mbr:
            return list(map(list, zip(*lists, strict=False)))
        choices: list[list[Hypothesis]] = [[]]
        for hypotheses in lists:
            choices = [[*before, each] for before in choices for each in hypotheses]
            choices.sort(key=lambda chosen: -sum(each.score for each in chosen))
            del choices[self._options.nbest :]
        return choices


def _independent_draws(lists: list[list[Hypothesis]], seed: str) -> list[list[Hypothesis]]:
    """Each list is sorted, so taken in step they would pair the best draw with the best."""
    generator = random.Random(seed)
    shuffled = [generator.sample(draws, len(draws)) for draws in lists]
    choices = map(list, zip(*shuffled, strict=False))
    return sorted(choices, key=lambda chosen: -sum(each.score for each in chosen))


def _require_own_placeholders(name: str, task: Task, every: list[LineAutomata]) -> None:
    """Those that are listed for a whole line would be asked of each sentence."""
    for sentence, automata in zip(task.sentences, every, strict=True):
        text = printed(sentence.source.text)
        for automaton in automata[name]:
            listed = automaton.placeholders if isinstance(automaton, Copy) else ()
            if any(placeholder.text not in text for placeholder in listed):
                raise WfstdecError(f"{name} {_OF_WHOLE_LINE}")


def _requiring(sentence: Task, terms: list[_Term]) -> Task:
    automata = {name: list(own) for name, own in (sentence.automata or {}).items()}
    for term in dict.fromkeys(terms):
        automata[term.name].append(term.automaton.times(terms.count(term)))
    return sentence._replace(automata=automata)


def _total(result: Result) -> float:
    """Without the length penalty, which would favour the longest sentence for every term."""
    if not result.hypotheses:
        return FORBIDDEN
    return sum(each.score for each in result.hypotheses[0].predictors.values())


def _joined_score(parts: Sequence[PredictorScore]) -> PredictorScore:
    tokens = [token for part in parts for token in part.tokens]
    token_scores = None
    if parts[0].token_scores is not None:
        # There is one place for the end, so that has the ends of all the sentences.
        by_part = [part.token_scores or [] for part in parts]
        token_scores = [score for scores in by_part for score in scores[:-1]]
        token_scores.append(sum(scores[-1] for scores in by_part))
    return PredictorScore(sum(part.score for part in parts), tokens, token_scores)


def _joined_links(task: Task, parts: Sequence[Hypothesis], text: str) -> list[Link]:
    links = []
    in_source = in_output = 0
    for sentence, part in zip(task.sentences, parts, strict=True):
        in_source = task.source.text.find(sentence.source.text, in_source)
        in_output = text.find(part.text, in_output)
        shifts = in_source, in_source, in_output, in_output
        links += [list(map(operator.add, link, shifts)) for link in part.alignment or ()]
        in_source += len(sentence.source.text)
        in_output += len(part.text)
    return links


def _as_one(task: Task, parts: Sequence[Hypothesis]) -> Hypothesis:
    text = join_sentences([part.text for part in parts], task.gaps)
    scores = {
        name: _joined_score([part.predictors[name] for part in parts])
        for name in parts[0].predictors
    }
    trees = [part.tree for part in parts if part.tree]
    return replace(
        parts[0],
        text=text,
        alignment=None if parts[0].alignment is None else _joined_links(task, parts, text),
        score=sum(part.score for part in parts),
        truncated=any(part.truncated for part in parts),
        predictors=scores,
        tree=f"(ROOT {' '.join(trees)})" if len(trees) == len(parts) else None,
        proven=parts[0].proven and all(part.proven for part in parts),
    )

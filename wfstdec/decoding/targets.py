"""Scores given translations. Given the text, each representation can be scored on its own."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from wfstdec.core.capture import upload
from wfstdec.core.ensemble import Ensemble
from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.core.results import PredictorScore
from wfstdec.decoding.groups import Group
from wfstdec.decoding.system import System
from wfstdec.errors import WfstdecError
from wfstdec.search.forced import force
from wfstdec.syntax.delinearise import delinearise, read_symbols, split_tokens
from wfstdec.syntax.linearise import Symbol, linearise
from wfstdec.syntax.representation import words_of
from wfstdec.syntax.trees import Tree, parse_tree
from wfstdec.text.vocabulary import BYTES, Vocabulary

TargetForm = Literal["plain", "ptb", "tree", "derivation", "pos", "tokens"]


class Forced(NamedTuple):
    """Tokens for one group. If they are not of its vocabulary, its inner beam reads them."""

    vocabulary: Vocabulary
    ids: list[int]


class Target(NamedTuple):
    text: str
    groups: list[Forced]


class TargetScorer:
    def __init__(self, system: System) -> None:
        self._system = system
        self._ensembles: dict[tuple[int, int, int], Ensemble] = {}

    def read(self, line: str, form: TargetForm) -> Target:
        """Fixes every token that the line determines."""
        groups = self._system.groups
        if form == "tokens":
            vocabulary = self._system.vocabulary
            ids = [_token_id(vocabulary, token) for token in split_tokens(line)]
            text = vocabulary.text(ids)
            others = [self._spelt(group, text) for group in groups[1:]]
            return Target(text, self._mapped([Forced(vocabulary, ids), *others]))
        is_detokenised = any(g.syntax and g.syntax.labels.attaches_words for g in groups)
        if form != "plain" and is_detokenised:
            raise WfstdecError(
                f"the model writes detokenised text, whose spaces --from {form} does not show: "
                "use --from plain or --from tokens"
            )
        symbols, tree = self._symbols(line, form)
        text = " ".join(symbol.text for symbol in symbols if symbol.is_word)
        forced = []
        for group in groups:
            syntax = group.syntax if group.writes_like(groups[0]) else None
            if syntax and (tree or syntax.form == form):
                written = linearise(tree, syntax.form) if tree else symbols
                forced.append(Forced(syntax.vocabulary, syntax.encode(written)))
            else:
                forced.append(self._spelt(group, text))
        return Target(text, self._mapped(forced))

    def _mapped(self, forced: list[Forced]) -> list[Forced]:
        """A user's transducer between tokens reads those of the external predictor."""
        for index, group in enumerate(self._system.groups):
            if group.mapping and group.mapping.maps_tokens:
                if forced[0].vocabulary != self._system.vocabulary:
                    raise WfstdecError(f"{group.mapping.name} maps tokens: use --from tokens")
                forced[index] = forced[0]
        return forced

    def require_room(self, source: Source, target: Target) -> None:
        for group, forced in zip(self._system.groups, target.groups, strict=True):
            if forced.vocabulary is BYTES:
                continue
            for member in group.ensemble.members:
                room = member.predictor.max_length(source)
                if len(forced.ids) >= room:
                    raise WfstdecError(
                        f"{member.name}: the target has {len(forced.ids)} tokens, "
                        f"and there is room for {room - 1}: split the line"
                    )

    def score(
        self, sources: Sequence[Source], targets: Sequence[Target], inner_beam: int
    ) -> list[tuple[float, dict[str, PredictorScore]]]:
        """Returns each target's weighted sum, and each predictor's own score."""
        totals = [0.0] * len(sources)
        reports: list[dict[str, PredictorScore]] = [{} for _ in sources]
        for index in range(len(self._system.groups)):
            # A target that a tokenizer cannot split is read as bytes, and its neighbours are not.
            rows_by_vocabulary: dict[int, list[int]] = {}
            for row, target in enumerate(targets):
                rows_by_vocabulary.setdefault(id(target.groups[index].vocabulary), []).append(row)
            for rows in rows_by_vocabulary.values():
                forced = [targets[row].groups[index] for row in rows]
                ensemble = self._ensemble(index, forced[0].vocabulary, inner_beam)
                scored = _score(ensemble, [sources[row] for row in rows], forced)
                for row, (total, report) in zip(rows, scored, strict=True):
                    totals[row] += total
                    reports[row] = report | reports[row]
        totals = [FORBIDDEN if math.isnan(total) else total for total in totals]
        return list(zip(totals, reports, strict=True))

    def _symbols(self, line: str, form: TargetForm) -> tuple[list[Symbol], Tree | None]:
        if form == "ptb":
            tree = parse_tree(line)
            return linearise(tree, "plain"), tree
        if form in ("plain", "tokens"):
            return words_of(line), None
        syntaxes = [group.syntax for group in self._system.groups if group.syntax]
        tags = {tag for syntax in syntaxes for tag in syntax.labels.tags}
        symbols = read_symbols(line, form, tags) if tags else read_symbols(line, form)
        return symbols, None if form == "pos" else delinearise(symbols, form)

    def _ensemble(self, index: int, vocabulary: Vocabulary, inner_beam: int) -> Ensemble:
        """Returns the group as a predictor of `vocabulary`, through a bridge if it needs one."""
        group = self._system.groups[index]
        if vocabulary == group.ensemble.vocabulary and group.mapping is None:
            return group.combined
        key = index, id(vocabulary), inner_beam
        if key not in self._ensembles:
            bridged = self._system.bridged(group, vocabulary, inner_beam)
            self._ensembles[key] = Ensemble([bridged], group.ensemble.device)
        return self._ensembles[key]

    def _spelt(self, group: Group, text: str) -> Forced:
        """Splits the text as the model does, if the model writes it unchanged, or else as bytes."""
        if group.writes_like(self._system.groups[0]):
            # The split has no non-terminals, so a syntax model's inner beam must add them.
            owner = group.syntax.subwords if group.syntax else group.ensemble
            for member in group.ensemble.members:
                ids = member.predictor.encode(text)
                if ids is not None:
                    return Forced(owner.vocabulary, ids)
        return Forced(BYTES, list(text.encode()))


def _score(
    ensemble: Ensemble, sources: Sequence[Source], forced: Sequence[Forced]
) -> Iterator[tuple[float, dict[str, PredictorScore]]]:
    """Targets of one source have one root, and so share the work on their common prefixes."""
    numbers = {source: number for number, source in enumerate(dict.fromkeys(sources))}
    scorer = ensemble.start(list(numbers))
    roots = scorer.roots[upload([numbers[source] for source in sources], ensemble.device)]
    sequences = [[*target.ids, ensemble.vocabulary.eos] for target in forced]
    scores, states = force(scorer, sequences, roots)
    totals = [sum(steps) for steps in scores]
    reports = (report for _, report in scorer.reports(states, totals))
    return zip(totals, reports, strict=True)


def _token_id(vocabulary: Vocabulary, token: str) -> int:
    if vocabulary.ids.get(token, vocabulary.eos) == vocabulary.eos:
        raise WfstdecError(f"{token!r} is not a token of the external predictor")
    return vocabulary.ids[token]

"""Arranges predictors for a search: summed by representation, and bridged to the external one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from wfstdec.core.devices import resolve_device
from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.core.protocol import Predictor
from wfstdec.core.sharing import Shared
from wfstdec.decoding import advice, loading
from wfstdec.decoding.loading import Entry, Given, Loaded
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.mappings import UserMapping
from wfstdec.fsts.build.styles import Restyling
from wfstdec.models.networks.syntax.features import describe
from wfstdec.options import Options
from wfstdec.predictors import kinds
from wfstdec.predictors.bridge.joining import bridged
from wfstdec.predictors.keys import Keys
from wfstdec.predictors.mixture import Mixture, no_mixture
from wfstdec.predictors.neural import Model
from wfstdec.predictors.nmt import Nmt
from wfstdec.predictors.text.kinds import TEXT_KINDS, load_text
from wfstdec.predictors.text.source import TextMember, cascades
from wfstdec.syntax.representation import Representation
from wfstdec.text.files import require_equal_lengths
from wfstdec.text.inflection import InflectedVocabulary
from wfstdec.text.vocabulary import BYTES, Vocabulary

_Writing = tuple[Vocabulary, frozenset[str], UserMapping | None]
_LEMMAS_ARE_NOT_TEXT = (
    "a model of lemmas can be external only on its own, since its tokens do not spell the text: "
    "let a model that writes words be external"
)


@dataclass(frozen=True)
class Group:
    """The predictors of one representation. They agree on every token, and so on one tree."""

    ensemble: Ensemble
    syntax: Representation | None
    styles: frozenset[str]
    mapping: UserMapping | None
    # As it is searched. That is `ensemble` itself, unless its models' probabilities are mixed.
    combined: Ensemble

    def writes_like(self, external: "Group") -> bool:
        return self.styles == external.styles and self.mapping is None


class System:
    def __init__(
        self,
        predictors: Sequence[Given],
        weights: Sequence[float] | None,
        settings: Mapping[str, Mapping[str, Any]],
        options: Options,
        shared: Shared | None = None,
    ) -> None:
        self._options = options
        self.shared = shared or Shared()
        self.device = resolve_device(options.device)
        entries = loading.entries(predictors, weights, settings)
        self.names = [entry.name for entry in entries]
        loaded = [
            loading.load(entry, options, self.shared) for entry in entries if not _is_text(entry)
        ]
        loaded = loading.with_shared_tokenizers(loaded, self.shared)
        self.has_model = any(isinstance(each.made, Predictor) for each in loaded)
        if not self.has_model and not any(e.spec.kind in _PRESCRIBING_KINDS for e in entries):
            raise WfstdecError(
                "no predictor has a vocabulary: add a model, such as nmt:demo-plain, or a lattice"
            )
        self._kinds = {entry.name: entry.spec.kind for entry in entries}
        self._has_texts = any(map(_is_text, entries))
        self.groups = self._grouped(loaded)  # the external one first
        self.vocabulary = self.groups[0].ensemble.vocabulary
        self.members = [member for group in self.groups for member in group.ensemble.members]
        self.texts = [self._text(entry) for entry in entries if _is_text(entry)]
        cascades(self.texts)  # It refuses a wrong input before any line is read.
        if options.split_sentences:
            self._require_no_whole_lines()
        keys = "transducer", "source_morphology", "target_morphology"
        given = (entry.values.get(key) for entry in entries for key in keys)
        self.mapping_files = [Path(each) for each in given if isinstance(each, str | Path)]
        # A sweep over beams or weights need not hear the same advice each time.
        self.shared.get(
            ("advice", [entry.values for entry in entries]), lambda: self._advise(loaded)
        )
        self._ensembles: dict[int, Ensemble] = {}

    def _advise(self, loaded: Sequence[Loaded]) -> None:
        declared = {each.name for each in loaded if each.keys.transducer is not None}
        unmapped = [group.ensemble for group in self.groups if group.mapping is None]
        advice.warn_of_styles(unmapped, declared)
        advice.warn_of_negative_weights(unmapped[1:], self.vocabulary)
        advice.warn_of_gains([group.mapping for group in self.groups if group.mapping])
        advice.warn_of_language_models(
            [e.member(e.made) for e in loaded if isinstance(e.made, Model)]
        )

    def ensemble(self, inner_beam: int) -> Ensemble:
        """All the predictors that have tokens, as one predictor of the external representation."""
        if inner_beam not in self._ensembles:
            external, *internal = self.groups
            wrapped = [self.bridged(group, self.vocabulary, inner_beam) for group in internal]
            members = [*external.combined.members, *wrapped]
            self._ensembles[inner_beam] = Ensemble(members, self.device, self.vocabulary)
        return self._ensembles[inner_beam]

    def bridged(self, group: Group, outer: Vocabulary, inner_beam: int) -> Member:
        """The group, as a predictor of tokens that spell the external text."""
        restyling = Restyling(group.styles, self.groups[0].styles, group.mapping)
        return bridged(group.combined, outer, inner_beam, self._options.max_nonterminals, restyling)

    def text_members(self, given: Collection[str]) -> list[TextMember]:
        """With a new one, of weight 1, for each kind that is given data and is not yet here."""
        named = [member.name for member in self.texts]
        members = list(self.texts)
        for name in (name for name in given if name not in named):
            if name not in TEXT_KINDS or name in self.names or name in _NGRAM_KINDS:
                choices = dict.fromkeys([*named, *TEXT_KINDS])
                raise WfstdecError(
                    f"{name} takes no data for each line; these do: "
                    + ", ".join(choice for choice in choices if choice not in _NGRAM_KINDS)
                )
            if isinstance(self.vocabulary, InflectedVocabulary):
                raise WfstdecError(_LEMMAS_ARE_NOT_TEXT)
            members.append(TextMember(name, load_text(name, "", name, {}, self.vocabulary), 1.0))
        self._require_source_text(members)
        return members

    def _require_source_text(self, texts: Sequence[TextMember]) -> None:
        """With only a speech model, the source is the name of a file."""
        readers = [each.name for each in texts if each.source.reads_source]
        has_speech = any(not getattr(each.predictor, "reads_text", True) for each in self.members)
        if readers and has_speech:
            raise WfstdecError(f"{readers[0]} reads the source's text, and speech has none")

    def aligned_files(self, replaced: Collection[str]) -> dict[str, int]:
        """Their line counts, leaving out those of the `replaced` text predictors."""
        every = [member.predictor.aligned_files for member in self.members]
        every += [m.source.aligned_files for m in self.texts if m.name not in replaced]
        return {name: count for own in every for name, count in own.items()}

    def line_count(self, given: Mapping[str, Sequence[Any]]) -> int:
        """The number of lines when there is no source. One lattice for all is one line."""
        exact = {name: len(values) for name, values in given.items()} | self.aligned_files(given)
        require_equal_lengths(exact)
        return max(exact.values() or [1, *(member.source.lines or 0 for member in self.texts)])

    def source_readers(self, texts: Sequence[TextMember]) -> list[str]:
        models = [
            m.name
            for m in self.members
            if isinstance(m.predictor, Model) and m.predictor.needs_input
        ]
        return [*models, *(each.name for each in texts if each.source.reads_source)]

    def translators(self) -> dict[str, Model]:
        """The models that read the input's text, by name."""
        return {
            member.name: member.predictor
            for member in self.members
            if isinstance(member.predictor, Model)
            and member.predictor.needs_input
            and member.predictor.reads_text
        }

    def lacks(self, text: str) -> bool:
        """Whether some model that reads the source has no token for a character of this."""
        return any(model.unknown_characters(text) for model in self.translators().values())

    def describes_whole_lines(self, texts: Sequence[TextMember]) -> bool:
        kinds = {self._kinds.get(member.name, member.name) for member in texts}
        has_files = any(member.predictor.aligned_files for member in self.members)
        return has_files or bool(kinds & {"prefix", *_PRESCRIBING_KINDS} - set(_NGRAM_KINDS))

    def check_bare_text(self) -> None:
        """Refuses bare text for the whole job, since no line of it could be decoded."""
        for member in self.members:
            model = member.predictor
            if isinstance(model, Nmt) and model.needs and not model.aligned_files:
                form = "ptb" if "tree" in model.needs else "conllu"
                raise WfstdecError(
                    f"{member.name} needs {describe(model.needs)}, and the input is bare text: "
                    f"give such a file with --input-format {form}, "
                    f"or add --set {member.name}.annotation=FILE"
                )

    def _require_no_whole_lines(self) -> None:
        for member in self.members:
            if member.predictor.aligned_files or not getattr(member.predictor, "reads_text", True):
                raise WfstdecError(
                    f"{member.name} reads a file for the whole line: leave out --split-sentences"
                )

    def _text(self, entry: Entry) -> TextMember:
        argument = (entry.spec.argument or "") if entry.ready is None else entry.ready
        model = self.vocabulary if self.has_model else None
        kind, name, values = entry.spec.kind, entry.name, entry.values
        load = partial(load_text, kind, argument, name, values, model, self.lacks)
        # `copy` is quick to make, and asks this system's models what they lack.
        source = load() if kind == "copy" else self.shared.get((name, values, model), load)
        return TextMember(entry.name, source, entry.weight)

    def _grouped(self, loaded: Sequence[Loaded]) -> list[Group]:
        owners = {each.name: each.made for each in loaded if isinstance(each.made, Predictor)}
        written = {e.name: _writing(owners[e.name], e.keys) for e in loaded if e.name in owners}
        external = self._external(written)
        members: dict[_Writing, list[Member]] = {external: []}
        for each in loaded:
            if predictor := owners.get(each.name):
                members.setdefault(written[each.name], []).append(each.member(predictor))
        groups: list[Group] = []
        for (vocabulary, styles, mapping), own in members.items():
            syntax = _syntax(own)
            host = kinds.Host(vocabulary, syntax, not groups, self.device)
            for each in loaded:
                if not isinstance(each.made, Predictor) and (guest := each.made(host)):
                    own.append(each.member(guest))
            # Tags and lemmas are no tree over the text.
            syntax = None if isinstance(vocabulary, InflectedVocabulary) else syntax
            combined = ensemble = Ensemble(own, self.device, vocabulary)
            if self._options.combine == "probability":
                combined = self._mixed(ensemble, owners.keys(), is_external=not groups)
            groups.append(Group(ensemble, syntax, styles, mapping, combined))
        placed = {member.name for own in members.values() for member in own}
        if idle := [each.name for each in loaded if each.name not in placed]:
            raise WfstdecError(f"{idle[0]} needs a model of trees, derivations or POS tags")
        return groups

    def _mixed(self, ensemble: Ensemble, models: Collection[str], is_external: bool) -> Ensemble:
        mixed = [member for member in ensemble.members if member.name in models]
        if not mixed:
            raise WfstdecError("--combine probability needs models to mix")
        if not is_external:
            raise no_mixture(mixed[0].name, "has other tokens, or a transducer")
        others = [member for member in ensemble.members if member.name not in models]
        return Ensemble([Member("mixture", Mixture(mixed, self.device)), *others], self.device)

    def _external(self, written: Mapping[str, _Writing]) -> _Writing:
        """A predictor with a transducer of its own is mapped to the external one, so is not it."""
        if not written and not self._options.external:
            return BYTES, frozenset(), None
        able = [name for name, (_, _, mapping) in written.items() if mapping is None]
        if not able:
            raise WfstdecError("no predictor can be external: add a model that has no transducer")
        if len(set(written.values())) > 1 or self._has_texts:
            lemmas = [name for name in able if isinstance(written[name][0], InflectedVocabulary)]
            able = [name for name in able if name not in lemmas]
            if not able or self._options.external in lemmas:
                raise WfstdecError(_LEMMAS_ARE_NOT_TEXT)
        if (name := self._options.external or able[0]) not in able:
            raise WfstdecError(
                f"the external predictor must be one of {', '.join(able)}, not {name!r}"
            )
        return written[name]


_NGRAM_KINDS = ("ngram", "kenlm")
# These can be searched with no model, and an n-gram model can score on its own.
_PRESCRIBING_KINDS = ("fst", "rewrite", "regex", "forced", "nbest", "bow", *_NGRAM_KINDS)


def _is_text(entry: Entry) -> bool:
    return entry.spec.kind in TEXT_KINDS and not isinstance(entry.ready, Predictor)


def _writing(predictor: Predictor, keys: Keys) -> _Writing:
    vocabulary = predictor.vocabulary
    styles = frozenset([*keys.styles, *["tokenised"] * vocabulary.splits_punctuation])
    return vocabulary, styles, keys.mapping


def _syntax(members: Sequence[Member]) -> Representation | None:
    targets = (m.predictor.model.target for m in members if isinstance(m.predictor, Nmt))
    return next((target for target in targets if target.form != "plain"), None)

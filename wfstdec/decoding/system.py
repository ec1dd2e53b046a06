"""Holds a decoder's predictors, and bridges the internal representations to the external one."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from wfstdec.core.devices import resolve_device
from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.core.protocol import Predictor
from wfstdec.core.sharing import LoadCache
from wfstdec.decoding import loading, setup_warnings
from wfstdec.decoding.groups import LEMMAS_ARE_NOT_TEXT, Group, group_predictors
from wfstdec.decoding.loading import Entry, Given, Loaded
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.styles import Restyling
from wfstdec.models.networks.syntax.features import describe
from wfstdec.options import Options
from wfstdec.predictors.bridge.joining import bridged
from wfstdec.predictors.neural import Model
from wfstdec.predictors.nmt import Nmt
from wfstdec.predictors.text.kinds import TEXT_KINDS, load_text
from wfstdec.predictors.text.source import TextMember, cascades
from wfstdec.text.files import require_equal_lengths
from wfstdec.text.inflection import InflectedVocabulary
from wfstdec.text.vocabulary import Vocabulary

_NGRAM_KINDS = ("ngram", "kenlm")
# These say what the whole output may be.
_PRESCRIBING_KINDS = ("fst", "rewrite", "regex", "forced", "nbest", "bow")
# Those can be searched with no model, and an n-gram model can score on its own.
_STANDALONE_KINDS = (*_PRESCRIBING_KINDS, *_NGRAM_KINDS)
_WHOLE_LINE_KINDS = ("prefix", *_PRESCRIBING_KINDS)
_MAPPING_KEYS = ("transducer", "source_morphology", "target_morphology")


class System:
    """A decoder's predictors, which are of two sorts.

    `members` score tokens. They are summed in `groups`, one for each representation, with the
    external one first. `texts` are automata over the printed text, such as terms and lattices.
    Those differ by line, so they join the ensemble only when a batch is searched.
    """

    def __init__(
        self,
        predictors: Sequence[Given],
        weights: Sequence[float] | None,
        settings: Mapping[str, Mapping[str, Any]],
        options: Options,
        shared: LoadCache | None = None,
    ) -> None:
        self._options = options
        self.shared = shared or LoadCache()
        self.device = resolve_device(options.device)
        entries = loading.entries(predictors, weights, settings)
        self.names = [entry.name for entry in entries]
        self._kinds = {entry.name: entry.spec.kind for entry in entries}
        self.mapping_files = _mapping_files(entries)
        token_entries = [entry for entry in entries if not _is_text(entry)]
        text_entries = [entry for entry in entries if _is_text(entry)]

        loaded = [loading.load(entry, options, self.shared) for entry in token_entries]
        loaded = loading.with_shared_tokenizers(loaded, self.shared)
        self.has_model = any(isinstance(item.predictor, Predictor) for item in loaded)
        has_standalone = any(kind in _STANDALONE_KINDS for kind in self._kinds.values())
        if not self.has_model and not has_standalone:
            raise WfstdecError(
                "no predictor has a vocabulary: add a model, such as nmt:demo-plain, or a lattice"
            )
        self.groups = group_predictors(loaded, bool(text_entries), options, self.device)
        self.vocabulary = self.groups[0].ensemble.vocabulary
        self.members = [member for group in self.groups for member in group.ensemble.members]
        self._ensembles: dict[int, Ensemble] = {}

        self.texts = [self._load_text(entry) for entry in text_entries]
        cascades(self.texts)  # It refuses a wrong input before any line is read.
        if options.split_sentences:
            self._require_splittable()
        # A sweep over beams or weights need not hear the same warnings each time.
        warnings_key = ("setup warnings", [entry.values for entry in entries])
        self.shared.get(warnings_key, lambda: self._warn(loaded))

    def ensemble(self, inner_beam: int) -> Ensemble:
        """Returns all the `members` as one predictor of the external representation."""
        if inner_beam not in self._ensembles:
            external, *internal = self.groups
            wrapped = [self.bridged(group, self.vocabulary, inner_beam) for group in internal]
            members = [*external.combined.members, *wrapped]
            self._ensembles[inner_beam] = Ensemble(members, self.device, self.vocabulary)
        return self._ensembles[inner_beam]

    def bridged(self, group: Group, outer: Vocabulary, inner_beam: int) -> Member:
        """Wraps the group as a predictor of `outer`, whose tokens spell the external text."""
        restyling = Restyling(group.styles, self.groups[0].styles, group.mapping)
        return bridged(group.combined, outer, inner_beam, self._options.max_nonterminals, restyling)

    def text_members(self, given: Collection[str]) -> list[TextMember]:
        """Returns `texts`, and a new member of weight 1 for each other kind that is `given` data.

        That is how `decode(lines, terms=...)` works on a decoder that has no `terms` predictor.
        """
        text_names = [member.name for member in self.texts]
        members = list(self.texts)
        for name in given:
            if name in text_names:
                continue
            if name not in TEXT_KINDS or name in self.names or name in _NGRAM_KINDS:
                choices = dict.fromkeys([*text_names, *TEXT_KINDS])
                raise WfstdecError(
                    f"{name} takes no data for each line; these do: "
                    + ", ".join(choice for choice in choices if choice not in _NGRAM_KINDS)
                )
            if isinstance(self.vocabulary, InflectedVocabulary):
                raise WfstdecError(LEMMAS_ARE_NOT_TEXT)
            members.append(TextMember(name, load_text(name, "", name, {}, self.vocabulary), 1.0))
        self._require_source_text(members)
        return members

    def aligned_files(self, replaced: Collection[str]) -> dict[str, int]:
        """Returns the line count of each file that has a line for each line of input.

        The files of the `replaced` text predictors are left out.
        """
        counts: dict[str, int] = {}
        for member in self.members:
            counts.update(member.predictor.aligned_files)
        for text in self.texts:
            if text.name not in replaced:
                counts.update(text.source.aligned_files)
        return counts

    def line_count(self, given: Mapping[str, Sequence[Any]]) -> int:
        """Returns the number of lines when there is no source. One lattice for all is one line."""
        counts = {name: len(values) for name, values in given.items()} | self.aligned_files(given)
        require_equal_lengths(counts)
        if counts:
            return max(counts.values())
        return max([1, *(member.source.lines or 0 for member in self.texts)])

    def source_readers(self, texts: Sequence[TextMember]) -> list[str]:
        """Returns the names of the predictors that cannot do without a source."""
        models = [
            member.name
            for member in self.members
            if isinstance(member.predictor, Model) and member.predictor.needs_input
        ]
        return [*models, *(member.name for member in texts if member.source.reads_source)]

    def translators(self) -> dict[str, Model]:
        """Returns the models that read the input's text, by name."""
        return {
            member.name: member.predictor
            for member in self.members
            if isinstance(member.predictor, Model)
            and member.predictor.needs_input
            and member.predictor.reads_text
        }

    def has_unknown_characters(self, text: str) -> bool:
        """Tells whether a model that reads the source has no token for some character of `text`."""
        return any(model.unknown_characters(text) for model in self.translators().values())

    def describes_whole_lines(self, texts: Sequence[TextMember]) -> bool:
        """Tells whether a predictor has data, such as a lattice, that fits only an uncut line."""
        if any(member.predictor.aligned_files for member in self.members):
            return True
        kinds = (self._kinds.get(member.name, member.name) for member in texts)
        return any(kind in _WHOLE_LINE_KINDS for kind in kinds)

    def check_bare_text(self) -> None:
        """Fails the whole job if a model needs annotation, since no bare line could be decoded."""
        for member in self.members:
            model = member.predictor
            if isinstance(model, Nmt) and model.needs and not model.aligned_files:
                form = "ptb" if "tree" in model.needs else "conllu"
                raise WfstdecError(
                    f"{member.name} needs {describe(model.needs)}, and the input is bare text: "
                    f"give such a file with --input-format {form}, "
                    f"or add --set {member.name}.annotation=FILE"
                )

    def _load_text(self, entry: Entry) -> TextMember:
        argument = entry.instance
        if argument is None:
            argument = entry.spec.argument or ""
        vocabulary = self.vocabulary if self.has_model else None
        kind = entry.spec.kind
        is_unknown = self.has_unknown_characters
        load = partial(load_text, kind, argument, entry.name, entry.values, vocabulary, is_unknown)
        if kind == "copy":
            # It is not shared, since it asks this system's models which characters they lack.
            source = load()
        else:
            source = self.shared.get((entry.name, entry.values, vocabulary), load)
        return TextMember(entry.name, source, entry.weight)

    def _require_source_text(self, texts: Sequence[TextMember]) -> None:
        """With a speech model, the source is only the name of a file."""
        readers = [member.name for member in texts if member.source.reads_source]
        if readers and any(map(_reads_speech, self.members)):
            raise WfstdecError(f"{readers[0]} reads the source's text, and speech has none")

    def _require_splittable(self) -> None:
        for member in self.members:
            if member.predictor.aligned_files or _reads_speech(member):
                raise WfstdecError(
                    f"{member.name} reads a file for the whole line: leave out --split-sentences"
                )

    def _warn(self, loaded: Sequence[Loaded]) -> None:
        declared = {item.name for item in loaded if item.keys.transducer is not None}
        unmapped = [group.ensemble for group in self.groups if group.mapping is None]
        mappings = [group.mapping for group in self.groups if group.mapping]
        models = [
            item.member(item.predictor) for item in loaded if isinstance(item.predictor, Model)
        ]
        setup_warnings.warn_of_styles(unmapped, declared)
        setup_warnings.warn_of_negative_weights(unmapped[1:], self.vocabulary)
        setup_warnings.warn_of_negative_costs(mappings)
        setup_warnings.warn_of_language_models(models)


def _is_text(entry: Entry) -> bool:
    return entry.spec.kind in TEXT_KINDS and not isinstance(entry.instance, Predictor)


def _reads_speech(member: Member) -> bool:
    return not getattr(member.predictor, "reads_text", True)


def _mapping_files(entries: Sequence[Entry]) -> list[Path]:
    values = (entry.values.get(key) for entry in entries for key in _MAPPING_KEYS)
    return [Path(value) for value in values if isinstance(value, str | Path)]

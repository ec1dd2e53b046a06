"""`nmt` and `hf`: our neural models, joined to the ids through the text that they spell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.core.protocol import Predictor, Scorer, Source
from wfstdec.core.specs import Spec
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.bridges import share_subwords
from wfstdec.fsts.build.styles import Restyling
from wfstdec.fsts.io.arrays import Array
from wfstdec.options import Options
from wfstdec.predictors import kinds
from wfstdec.predictors.bridge.joining import bridged
from wfstdec.sgnmt.factories import CPU, BuildSettings, PredictorFactory, Requirements
from wfstdec.sgnmt.flags import Flags
from wfstdec.sgnmt.ids import id_array, required_value
from wfstdec.sgnmt.wordmaps import UNKNOWN, SourceLine, Spelling
from wfstdec.text.vocabulary import Vocabulary

_HF_KEYS = ("prefix", "prompt", "source_lang", "target_lang")


@dataclass(frozen=True)
class ModelContext:
    """What a neural model sees, as the wrappers around it have changed it.

    No other predictor reads the source, or needs the text of an id.
    """

    source: Callable[[int], SourceLine]  # gives the source of a line
    spelling: Spelling
    nonterminal_factor: float = 1.0


class ModelFactory(PredictorFactory):
    def __init__(self, flags: Flags, kind: str, context: ModelContext) -> None:
        self._flags = flags
        self._context = context
        self._options = Options()
        spec = Spec(None, kind, required_value(flags, f"{kind}_path", kind))
        keys = {key: getattr(flags, f"hf_{key}") for key in _HF_KEYS} if kind == "hf" else {}
        model, _ = kinds.load(spec, kind, keys, self._options)
        assert isinstance(model, Predictor)
        self._model = model
        known_ids = context.spelling.words or range(flags.pred_trg_vocab_size)
        ordinary_ids = [token for token in known_ids if token > max(flags.reserved)]
        self._ids = id_array([flags.reserved.eos, *ordinary_ids])

    def requirements(self, line: int) -> Requirements:
        length = self._model.source_length(Source(self._context.source(line).text, line))
        limit = self._options.max_source_length
        if length is not None and length > limit:
            raise WfstdecError(f"the source has {length} tokens, and a model reads at most {limit}")
        return Requirements(int(self._ids.max()), self._model.step_range)

    def predictor(self, settings: BuildSettings) -> Predictor:
        member = Member("", self._model, nonterminal_factor=self._context.nonterminal_factor)
        width = (self._flags.inner_beam or self._options.inner_beam) * settings.beam_factor
        spelled = self._spelled_vocabulary(settings.vocabulary)
        depth = self._options.max_nonterminals
        bridge = bridged(Ensemble([member], CPU), spelled, width, depth, Restyling())
        return _WithSourceText(bridge.predictor, settings.vocabulary, self._context.source)

    def proposals(self, line: int) -> Array:
        return self._ids

    def _spelled_vocabulary(self, ids: Vocabulary) -> Vocabulary:
        """Returns the vocabulary of ids, in which each spells the text that the model scores."""
        spelling = self._context.spelling
        _, eos, unk = self._flags.reserved
        spelled_ids = self._ids.tolist() if spelling.words else range(len(ids))
        texts = [b""] * len(ids)
        for token in spelled_ids:
            if token != eos:
                texts[token] = spelling.plain(spelling.piece(token)).encode()
        # A word map of the model's own pieces needs no search for a segmentation.
        if spelling.has_word_starts:
            pieces = Vocabulary(ids.tokens, tuple(texts), eos, unk, leading_space=True)
            if share_subwords(self._model.vocabulary, pieces):
                return pieces
        unknown = f" {UNKNOWN} ".encode()
        texts = [text or unknown for text in texts]
        texts[eos] = b""
        return Vocabulary(ids.tokens, tuple(texts), eos)


class _WithSourceText(Predictor):
    """The search's sources have no text, since it differs by model. This fills it in."""

    def __init__(
        self, inner: Predictor, vocabulary: Vocabulary, source_of: Callable[[int], SourceLine]
    ) -> None:
        self._inner = inner
        self._source_of = source_of
        self.vocabulary = vocabulary
        self.step_range = inner.step_range
        self.costly = inner.costly

    def start(self, sources: Sequence[Source]) -> Scorer:
        with_text = [replace(source, text=self._source_of(source.line).text) for source in sources]
        return self._inner.start(with_text)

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
from wfstdec.sgnmt.flags import Flags
from wfstdec.sgnmt.ids import id_array, required_path
from wfstdec.sgnmt.parts import CPU, Build, Needs, Part
from wfstdec.sgnmt.wordmaps import UNKNOWN, SourceLine, Spelling
from wfstdec.text.vocabulary import Vocabulary

_HF_KEYS = ("prefix", "prompt", "source_lang", "target_lang")


@dataclass(frozen=True)
class Surroundings:
    """What the wrappers around a model make it see. No other predictor reads text."""

    source: Callable[[int], SourceLine]  # by line
    spelling: Spelling
    nonterminal_factor: float = 1.0


class ModelPart(Part):
    def __init__(self, flags: Flags, kind: str, surroundings: Surroundings) -> None:
        self._flags, self._surroundings, self._options = flags, surroundings, Options()
        required_path(flags, f"{kind}_path", kind)
        keys = {key: getattr(flags, f"hf_{key}") for key in _HF_KEYS if kind == "hf"}
        spec = Spec(None, kind, getattr(flags, f"{kind}_path"))
        model, _ = kinds.load(spec, kind, keys, self._options)
        assert isinstance(model, Predictor)
        self._model = model
        known = surroundings.spelling.words or range(flags.pred_trg_vocab_size)
        self._ids = id_array([flags.reserved.eos, *(t for t in known if t > max(flags.reserved))])

    def needs(self, line: int) -> Needs:
        length = self._model.source_length(Source(self._surroundings.source(line).text, line))
        if (length or 0) > (limit := self._options.max_source_length):
            raise WfstdecError(f"the source has {length} tokens, and a model reads at most {limit}")
        return Needs(int(self._ids.max()), self._model.step_range)

    def predictor(self, build: Build) -> Predictor:
        member = Member("", self._model, nonterminal_factor=self._surroundings.nonterminal_factor)
        width = (self._flags.inner_beam or self._options.inner_beam) * build.widening
        spelled = self._spelled(build.vocabulary)
        depth = self._options.max_nonterminals
        bridge = bridged(Ensemble([member], CPU), spelled, width, depth, Restyling())
        return _OnOwnSource(bridge.predictor, build.vocabulary, self._surroundings.source)

    def proposals(self, line: int) -> Array:
        return self._ids

    def _spelled(self, ids: Vocabulary) -> Vocabulary:
        spelling, (_, eos, unk) = self._surroundings.spelling, self._flags.reserved
        texts = [b""] * len(ids)
        for token in self._ids[self._ids != eos].tolist() if spelling.words else range(len(ids)):
            texts[token] = b"" if token == eos else spelling.plain(spelling.piece(token)).encode()
        # A word map of the model's own pieces needs no search for a segmentation.
        if spelling.has_word_starts:
            own = Vocabulary(ids.tokens, tuple(texts), eos, unk, leading_space=True)
            if share_subwords(self._model.vocabulary, own):
                return own
        unknown = f" {UNKNOWN} ".encode()
        texts = [b"" if token == eos else text or unknown for token, text in enumerate(texts)]
        return Vocabulary(ids.tokens, tuple(texts), eos)


class _OnOwnSource(Predictor):
    def __init__(
        self, inner: Predictor, vocabulary: Vocabulary, source: Callable[[int], SourceLine]
    ) -> None:
        self._inner, self._source = inner, source
        self.vocabulary, self.step_range, self.costly = vocabulary, inner.step_range, inner.costly

    def start(self, sources: Sequence[Source]) -> Scorer:
        return self._inner.start([replace(s, text=self._source(s.line).text) for s in sources])

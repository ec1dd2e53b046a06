"""`nmt`: a model from `wfstdec train`."""

from collections.abc import Sequence

import torch

from wfstdec.core.protocol import Scorer, Source
from wfstdec.errors import WfstdecError
from wfstdec.models.folder import TranslationModel
from wfstdec.models.inference.linear import Placement
from wfstdec.models.inference.trained import stepper_factory
from wfstdec.models.networks.sources import EncodedSource
from wfstdec.models.networks.syntax.features import require
from wfstdec.predictors.neural import Model, NeuralScorer
from wfstdec.predictors.source_file import SourceFile
from wfstdec.predictors.summed_tags import SummedTagsScorer
from wfstdec.syntax.sentences import as_sentence
from wfstdec.text.offsets import UNKNOWN


class Nmt(Model):
    """A model from `wfstdec train`, as a predictor.

    With no `placement`, it runs in float32 where the model is.

    By default it sums its tags only if it was trained on random ones.
    """

    def __init__(
        self,
        model: TranslationModel,
        placement: Placement | None = None,
        source: SourceFile | None = None,
        sum_tags: bool | None = None,
    ) -> None:
        super().__init__(source)
        self.model = model
        self.vocabulary = model.target.vocabulary
        self.needs = model.config.syntax.decoding_needs
        has_tags = model.config.representation == "pos"
        if sum_tags and not has_tags:
            raise WfstdecError("sum_tags needs a model that writes a tag before each word")
        if sum_tags is None:
            sum_tags = has_tags and model.config.syntax.control == "random"
        self._sums_tags = sum_tags
        placement = placement or Placement(model.network.output_bias.device)
        self._stepper = stepper_factory(model.network, placement)

    @torch.no_grad()
    def start(self, sources: Sequence[Source]) -> Scorer:
        encoded = [self.read(source) for source in sources]
        starts = [[self.vocabulary.eos]] * len(sources)
        scorer = NeuralScorer(self._stepper(encoded), starts)
        if self._sums_tags:
            return SummedTagsScorer(scorer, torch.tensor(sorted(self.vocabulary.nonterminals)))
        return scorer

    def source_length(self, source: Source) -> int:
        return len(self.read(source).ids) - 1

    def read(self, source: Source) -> EncodedSource:
        sentence = self._sentence(source)
        if self.needs:
            require(as_sentence(sentence), self.needs)
        return self.model.encode_annotated(sentence)

    def encode(self, text: str) -> list[int] | None:
        # Only a search can find the lemmas, or the words of a language written without spaces.
        if self.model.forms or self.model.config.contractions is None:
            return None
        return self.model.target.encode_text(text)

    def source_spellings(self, source: Source) -> list[bytes]:
        vocabulary = self.model.source.vocabulary
        ids = self.read(source).ids
        return [UNKNOWN if t == vocabulary.unk else vocabulary.spellings[t] for t in ids]

    def _lacks(self, character: str) -> bool:
        source = self.model.source
        return source.vocabulary.unk in source.encode(self.model.config.source.apply(character))

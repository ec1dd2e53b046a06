"""`nmt`: a model from `wfstdec train`."""

from collections.abc import Sequence
from pathlib import Path

import torch

from wfstdec.models.folder import TranslationModel
from wfstdec.models.inference.linear import Placement
from wfstdec.models.inference.trained import stepper_factory
from wfstdec.predictors.neural import Model, NeuralScorer
from wfstdec.protocol import Scorer, Source
from wfstdec.representation import words_of


class Nmt(Model):
    """With no `placement`, runs in float32 where the model is."""

    def __init__(
        self,
        model: TranslationModel,
        placement: Placement | None = None,
        source: Path | None = None,
    ) -> None:
        super().__init__(source)
        self.model = model
        self.vocabulary = model.target.vocabulary
        placement = placement or Placement(model.network.output_bias.device)
        self._stepper = stepper_factory(model.network, placement)

    @torch.no_grad()
    def start(self, sources: Sequence[Source]) -> Scorer:
        encoded = [self.model.encode_source(self._text(source)) for source in sources]
        starts = [[self.vocabulary.eos]] * len(sources)
        return NeuralScorer(self._stepper(encoded), starts)

    def source_length(self, source: Source) -> int:
        return len(self.model.encode_source(self._text(source))) - 1

    def encode(self, text: str) -> list[int]:
        return self.model.target.encode(words_of(text))

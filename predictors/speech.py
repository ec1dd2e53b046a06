"""`hf` with a Whisper model: each input line is the path of an audio file."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from wfstdec.core.protocol import Scorer, Source
from wfstdec.core.sharing import LoadCache
from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.models.inference.linear import Placement
from wfstdec.models.inference.network import Network
from wfstdec.models.inference.slots import Stepper
from wfstdec.models.pretrained.audio import check_audio, read_audio
from wfstdec.models.pretrained.inputs import PromptSettings
from wfstdec.models.pretrained.loading import Checkpoint
from wfstdec.models.pretrained.spelling import Spellings, target_ids
from wfstdec.models.pretrained.whisper import Whisper, listen
from wfstdec.predictors.generation_rules import GenerationRules, RuledScorer
from wfstdec.predictors.neural import Model, NeuralScorer
from wfstdec.predictors.source_file import SourceFile
from wfstdec.text.languages import base_language, language_tag

# Any clip fills the encoder's window, and has keys and values for all of it. Counting it as this
# many tokens keeps a batch to a few clips, and leaves the model's own limit on the output's length.
_TOKENS_PER_CLIP = 384


class SpeechModel(Model):
    reads_text = False

    def __init__(
        self,
        checkpoint: Checkpoint,
        wording: PromptSettings,
        placement: Placement,
        source: SourceFile | None,
        shared: LoadCache,
    ) -> None:
        super().__init__(source)
        if wording.prefix or wording.prompt or wording.chat:
            raise WfstdecError("a speech model takes no prefix, prompt or chat: bias it with boost")
        if not checkpoint.has_plain_weights:
            raise WfstdecError("merge a speech model's adapter or quantised weights, and save it")
        self._checkpoint = checkpoint
        config = checkpoint.config
        generation = checkpoint.generation_config
        self._generation = generation
        self._languages: dict[str, int] = {}
        if getattr(generation, "is_multilingual", False):
            # The names look like `<|en|>`.
            self._languages = {name[2:-2]: token for name, token in generation.lang_to_id.items()}
        self._language = self._language_token(wording.source_lang)
        self._task = self._task_tokens(wording)
        self._features = checkpoint.feature_extractor()

        def load() -> Network:
            with checkpoint.weights() as weights:
                return Whisper(config, weights, placement).network(())

        self._network = shared.get((checkpoint.identity, repr(placement)), load)
        eos = config.eos_token_id
        spellings = Spellings(checkpoint.tokenizer, config.vocab_size, eos)
        # Timestamps follow the other control tokens, and are not text either.
        spellings.silence(range(eos, config.vocab_size))
        self.vocabulary = spellings.vocabulary(follows_prompt=True)
        self._rules = GenerationRules(
            eos,
            suppressed=generation.suppress_tokens or (),
            suppressed_first=generation.begin_suppress_tokens or (),
        )

    @torch.no_grad()
    def start(self, sources: Sequence[Source]) -> Scorer:
        stepper = listen(self._network, [self._spectrogram(source) for source in sources])
        first = self._checkpoint.config.decoder_start_token_id
        if not self._languages:
            starts = [[first, *self._task]] * len(sources)
        elif self._language:
            starts = [[first, self._language, *self._task]] * len(sources)
        else:
            languages = self._detect_languages(stepper, first, len(sources))
            starts = [[first, language, *self._task] for language in languages]
        max_tokens = [min(self.max_length(source), source.max_length) - 1 for source in sources]
        return RuledScorer(NeuralScorer(stepper, starts), self._rules, starts, max_tokens)

    def source_length(self, source: Source) -> int:
        check_audio(self._path(source), self._features.chunk_length)
        return _TOKENS_PER_CLIP

    def max_length(self, source: Source) -> int:
        return self._checkpoint.config.max_target_positions - len(self._task) - 2

    def encode(self, text: str) -> list[int]:
        """A transcript starts with a space."""
        with self._checkpoint.lock:
            return target_ids(self._checkpoint.tokenizer, f" {text}") if text else []

    def _path(self, source: Source) -> Path:
        return path_of(self._text(source).strip())

    def _spectrogram(self, source: Source) -> Tensor:
        rate = self._features.sampling_rate
        samples = read_audio(self._path(source), rate)
        return self._features(samples, sampling_rate=rate, return_tensors="pt").input_features[0]

    def _detect_languages(self, stepper: Stepper, first: int, clips: int) -> list[int]:
        """Returns each clip's likeliest language token after the first token."""
        scorer = NeuralScorer(stepper, [[first]] * clips)
        tokens = scorer.roots.new_tensor(list(self._languages.values()))
        return tokens[scorer.logits(scorer.roots)[:, tokens].argmax(1)].tolist()

    def _language_token(self, name: str | None) -> int | None:
        if name is None:
            return None
        code = name.lower()
        if code not in self._languages:
            code = base_language(language_tag(name))
        if code not in (self._languages or ["en"]):
            raise WfstdecError(f"the model does not know the source_lang {name!r}")
        return self._languages.get(code)

    def _task_tokens(self, wording: PromptSettings) -> list[int]:
        """Returns the decoder's start tokens that follow the language."""
        source = _base_language(wording.source_lang)
        target = _base_language(wording.target_lang)
        translates = target is not None and target != source
        if translates and target != "en":
            raise WfstdecError("a Whisper model writes the language that it hears, or English")
        no_timestamps = self._checkpoint.tokenizer.convert_tokens_to_ids("<|notimestamps|>")
        if not self._languages:
            return [no_timestamps]
        task = "translate" if translates else "transcribe"
        return [self._generation.task_to_id[task], no_timestamps]


def _base_language(name: str | None) -> str | None:
    return base_language(language_tag(name)) if name else name

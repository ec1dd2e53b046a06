"""A translation model, and the self-contained folder that stores it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import safetensors.torch
import torch
from pydantic import Field, PositiveInt

from wfstdec.errors import WfstdecError
from wfstdec.models.networks.rnn import Rnn
from wfstdec.models.networks.sources import EncodedSource
from wfstdec.models.networks.syntax.features import Features
from wfstdec.models.networks.syntax.recurrent import SyntaxRnn
from wfstdec.models.networks.syntax.settings import Syntax
from wfstdec.models.networks.syntax.transformer import SyntaxTransformer
from wfstdec.models.networks.transformer import Transformer
from wfstdec.models.recipe import Preprocessing, TargetRepresentation
from wfstdec.models.shapes import Architecture, RnnShape
from wfstdec.syntax.linearise import Labels
from wfstdec.syntax.representation import Representation, SeenForm
from wfstdec.syntax.sentences import Sentence, as_sentence
from wfstdec.syntax.spacing import Contraction
from wfstdec.text.files import write_atomically
from wfstdec.text.settings import Settings, read_json
from wfstdec.text.subwords import Subwords

FORMAT_VERSION = 1
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
SOURCE_SUBWORDS = "source.model"
TARGET_SUBWORDS = "target.model"
FORMS = "forms.json"

Network = Transformer | Rnn
WithSyntax = SyntaxTransformer | SyntaxRnn


class ModelConfig(Settings):
    format_version: Literal[1] = 1
    model: Architecture
    source: Preprocessing
    representation: TargetRepresentation
    tags: tuple[str, ...]
    phrases: tuple[str, ...]
    syntax: Syntax = Syntax()
    inventories: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    # The model writes detokenised text. `contractions` is None if no list of them will do.
    attaches_words: bool = False
    contractions: tuple[Contraction, ...] | None = ()


class _Forms(Settings):
    forms: list[tuple[str, str, str, PositiveInt]]


class TranslationModel:
    """A network with its tokenizers. The weights are random until loaded or trained."""

    def __init__(
        self,
        config: ModelConfig,
        source: Subwords,
        target: Subwords,
        forms: Sequence[SeenForm] = (),
    ) -> None:
        self.config = config
        self.source = source
        self.forms = forms
        # A lemma stands where a tagged word would.
        form = "pos" if config.representation == "lemma" else config.representation
        labels = Labels(config.tags, config.phrases, config.attaches_words)
        self.target = Representation(form, target, labels, forms, config.contractions or ())
        self._features = Features(config.syntax, config.inventories)
        sizes = len(source.vocabulary), len(self.target.vocabulary)
        self._network: Network | None = _network(config, *sizes)
        self._folder: Path | None = None

    @property
    def network(self) -> Network:
        """After `release_network`, it is read from its folder again."""
        if self._network is None:
            assert self._folder is not None
            self._network = self.load(self._folder).network
        return self._network

    def release_network(self) -> None:
        """Lets go of a loaded model's weights, once a search has made its own copy of them."""
        assert self._folder is not None
        self._network = None

    def encode_annotated(self, source: str | Sentence) -> EncodedSource:
        if self._features.names:
            return self.encode_words(as_sentence(source))[0]
        text = source if isinstance(source, str) else source.text
        return EncodedSource([*self._pieces(text), self.source.vocabulary.eos])

    def encode_words(self, sentence: Sentence) -> tuple[EncodedSource, list[int]]:
        """Splits each word on its own, so that no subword spans two. Also gives their sizes."""
        vocabulary = self.source.vocabulary
        words = [self._pieces(word) or [vocabulary.unk or 0] for word in sentence.words]
        ids = [piece for word in words for piece in word]
        sizes = list(map(len, words))
        return EncodedSource([*ids, vocabulary.eos], self._features.of(sentence, sizes)), sizes

    def _pieces(self, text: str) -> list[int]:
        return self.source.encode(self.config.source.apply(text))

    def save(self, folder: Path, dtype: torch.dtype = torch.float32) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        weights = {
            name: tensor.to("cpu", dtype if tensor.is_floating_point() else tensor.dtype)
            for name, tensor in self.network.state_dict().items()
        }
        write_atomically(folder / WEIGHTS, safetensors.torch.save(weights))
        write_atomically(folder / SOURCE_SUBWORDS, self.source.serialised)
        write_atomically(folder / TARGET_SUBWORDS, self.target.subwords.serialised)
        if self.config.representation == "lemma":
            forms = json.dumps({"forms": self.forms}, ensure_ascii=False)
            write_atomically(folder / FORMS, forms.encode())
        # Last, because a folder counts as a model once it has a config.
        write_atomically(folder / CONFIG, f"{self.config.model_dump_json(indent=2)}\n".encode())

    @classmethod
    def load(cls, folder: Path) -> "TranslationModel":
        """Loads float32 weights on the CPU, with dropout off."""
        config = _read_config(folder)
        source = Subwords.load(folder / SOURCE_SUBWORDS)
        target = Subwords.load(folder / TARGET_SUBWORDS)
        forms = []
        if config.representation == "lemma":
            forms = _Forms.checked(read_json(folder / FORMS), folder / FORMS).forms
        try:
            with torch.random.fork_rng(devices=[]):
                model = cls(config, source, target, forms)
        except KeyError as error:
            raise WfstdecError(f"{folder / CONFIG} lacks {error}, which the model uses") from None
        try:
            model.network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
        except (OSError, safetensors.SafetensorError) as error:
            raise WfstdecError(f"cannot read {folder / WEIGHTS}: {error}") from None
        except RuntimeError:
            raise WfstdecError(
                f"{folder / WEIGHTS} does not fit the config and tokenizers beside it"
            ) from None
        model.network.eval()
        model._folder = folder.absolute()
        return model


def _network(config: ModelConfig, source_size: int, target_size: int) -> Network:
    shape = config.model
    sizes = source_size, target_size
    if not config.syntax.changes_network:
        return Rnn(shape, *sizes) if isinstance(shape, RnnShape) else Transformer(shape, *sizes)
    if isinstance(shape, RnnShape):
        return SyntaxRnn(shape, *sizes, config.syntax, config.inventories)
    return SyntaxTransformer(shape, *sizes, config.syntax, config.inventories)


def _read_config(folder: Path) -> ModelConfig:
    path = folder / CONFIG
    if not path.is_file():
        reason = f"it has no {CONFIG}" if folder.is_dir() else "there is no such folder"
        raise WfstdecError(f"no model at {folder}: {reason}")
    values = read_json(path)
    if not isinstance(values, dict) or "format_version" not in values:
        raise WfstdecError(f"{folder} is not a model from `wfstdec train`")
    if values["format_version"] != FORMAT_VERSION:
        raise WfstdecError(
            f"{path} has format version {values['format_version']}, and this wfstdec reads "
            f"version {FORMAT_VERSION}: upgrade wfstdec"
        )
    return ModelConfig.checked(values, path)

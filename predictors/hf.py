"""`hf`: a Hugging Face seq2seq or causal model."""

import itertools
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from wfstdec.core.protocol import UNLIMITED, Scorer, Source
from wfstdec.core.sharing import LoadCache
from wfstdec.errors import WfstdecError
from wfstdec.models.inference.causal import CausalModel, CausalNetwork
from wfstdec.models.inference.heap import trim_heap
from wfstdec.models.inference.incremental import IncrementalDecoder
from wfstdec.models.inference.linear import Placement
from wfstdec.models.inference.network import Network
from wfstdec.models.inference.slots import Stepper
from wfstdec.models.pretrained import native
from wfstdec.models.pretrained.inputs import Inputs, PromptSettings
from wfstdec.models.pretrained.loading import Checkpoint
from wfstdec.models.pretrained.spelling import Spellings, splits_targets
from wfstdec.predictors.generation_rules import GenerationRules, RuledScorer
from wfstdec.predictors.neural import Model, NeuralScorer
from wfstdec.predictors.source_file import SourceFile
from wfstdec.text.offsets import UNKNOWN
from wfstdec.text.vocabulary import Vocabulary, piece_spelling

_log = logging.getLogger("wfstdec")


class HuggingFace(Model):
    def __init__(
        self,
        checkpoint: Checkpoint,
        wording: PromptSettings,
        placement: Placement,
        shared: LoadCache,
        *,
        stop: Sequence[str] | None = None,
        generation_config: bool = True,
        source: SourceFile | None = None,
    ) -> None:
        super().__init__(source)
        self.checkpoint = checkpoint
        self._inputs = Inputs(checkpoint, wording)
        self.reads_source = self._inputs.reads_source
        self._positions = _max_positions(checkpoint.config, "decoder")
        self._source_positions = _max_positions(checkpoint.config, "encoder")
        self._splits_targets = splits_targets(checkpoint.tokenizer)

        generation = checkpoint.generation_config
        eos, *other_ends = _end_tokens(checkpoint.tokenizer, generation)
        if not self.reads_source:  # A language model ends only at the end of sentence.
            other_ends = []
        rules = GenerationRules(eos)
        excluded: Sequence[int] = ()  # from the softmax
        if generation_config and self.reads_source:
            rules = _with_generation_config(rules, generation, self._inputs)
            if generation.renormalize_logits:
                excluded = rules.suppressed

        load = partial(_load_network, checkpoint, placement, excluded)
        cache_key = checkpoint.identity, repr(placement), excluded
        network, self._source_size, target_size = shared.get(cache_key, load)
        self._stepper = _stepper_factory(network, self._inputs)

        is_prompted = self.reads_source and not self._inputs.is_seq2seq
        # A prompted model would write on past its line, unless a chat template ends its turn.
        default_stops = ["\n"] if is_prompted and not self._inputs.is_chat else []
        stops = default_stops if stop is None else stop
        build = partial(_vocabulary, checkpoint, target_size, eos, stops, is_prompted, bool(stop))
        self.vocabulary, stop_ends, last_tokens = shared.get(
            (checkpoint, eos, stop, stops, is_prompted), build
        )
        other_ends = sorted({*other_ends, *stop_ends} - {eos})
        self._rules = replace(rules, other_ends=other_ends, last_tokens=last_tokens)
        self._require_embeddings(self._inputs.start, target_size)

    @torch.no_grad()
    def start(self, sources: Sequence[Source]) -> Scorer:
        source_ids = [self._read(source) for source in sources]
        if self._inputs.is_seq2seq:
            starts = [self._inputs.start] * len(source_ids)
            scorer = NeuralScorer(self._stepper(source_ids), starts)
        else:
            # The stepper reads each prompt but for its last token, which becomes the root.
            starts = source_ids
            stepper = self._stepper([ids[:-1] for ids in source_ids])
            scorer = NeuralScorer(stepper, [ids[-1:] for ids in source_ids])
        max_tokens = [min(self.max_length(source), source.max_length) - 1 for source in sources]
        return RuledScorer(scorer, self._rules, starts, max_tokens)

    def source_length(self, source: Source) -> int | None:
        if not self._inputs.reads_source:
            return None
        return max(len(self._read(source)) - len(self._inputs.ids("")), 1)

    def max_length(self, source: Source) -> int:
        start = self._inputs.start if self._inputs.is_seq2seq else self._read(source)
        return self._positions - len(start) + 1

    def encode(self, text: str) -> list[int] | None:
        """Leaves a text to the bridge if the tokenizer would find a control token in it."""
        if not self._splits_targets:
            return None
        ids = self._inputs.target_ids(text)
        vocabulary = self.vocabulary
        if any(token >= len(vocabulary) for token in ids):
            return None
        is_text = all(vocabulary.spellings[token] or token == vocabulary.unk for token in ids)
        return ids if is_text else None

    def context(self, source: Source) -> tuple[list[int], list[int]]:
        """Returns what the encoder reads, if any, and what the decoder reads before the output."""
        ids = self._read(source)
        return (ids, self._inputs.start) if self._inputs.is_seq2seq else ([], ids)

    def source_spellings(self, source: Source) -> list[bytes]:
        ids = self._read(source)
        tokenizer = self.checkpoint.tokenizer
        with self.checkpoint.lock:
            names = tokenizer.convert_ids_to_tokens(ids)
        spellings = [b""] * len(ids)
        for index in self._inputs.source_range(ids):
            token = ids[index]
            if token == tokenizer.unk_token_id:
                spellings[index] = UNKNOWN
            elif self.vocabulary.ids.get(names[index]) == token:
                spellings[index] = self.vocabulary.spellings[token]
            else:  # The source has a vocabulary of its own.
                spellings[index] = piece_spelling(names[index])
        return spellings

    def _lacks(self, character: str) -> bool:
        return self._inputs.is_unknown(character)

    def _read(self, source: Source) -> list[int]:
        ids = self._inputs.ids(self._text(source) if self._inputs.reads_source else "")
        # A causal model needs a position for its output too.
        positions = len(ids) if self._inputs.is_seq2seq else len(ids) + 1
        if positions > self._source_positions:
            raise WfstdecError(
                f"the source takes {len(ids)} tokens, and the model has {self._source_positions} "
                "positions: split the line"
            )
        self._require_embeddings(ids, self._source_size)
        return ids or self._inputs.start

    def _require_embeddings(self, ids: Sequence[int], size: int) -> None:
        if ids and max(ids) >= size:
            token = self.checkpoint.tokenizer.convert_ids_to_tokens(max(ids))
            raise WfstdecError(
                f"the tokenizer has the token {token!r}, and the model has no embedding for it: "
                "call `resize_token_embeddings` before saving the model"
            )


def _vocabulary(
    checkpoint: Checkpoint,
    size: int,
    eos: int,
    stops: Sequence[str],
    is_prompted: bool,
    needs_each_stop: bool,
) -> tuple[Vocabulary, list[int], list[int]]:
    """Returns the vocabulary, the tokens that are only a stop, and those with text before one."""
    with checkpoint.lock:
        spellings = Spellings(checkpoint.tokenizer, size, eos)
        ends: list[int] = []
        last_tokens: list[int] = []
        for text in stops:
            whole, last = spellings.stop_at(text)
            if needs_each_stop and not whole and not last:
                raise WfstdecError(f"no token holds the stop {text!r}: shorten it")
            ends += whole
            last_tokens += last
        return spellings.vocabulary(follows_prompt=is_prompted), ends, last_tokens


def _stepper_factory(network: Any, inputs: Inputs) -> Callable[[Sequence[Sequence[int]]], Stepper]:
    """Returns the function that starts the network on a batch of sources or prompts."""
    if isinstance(network, Network):
        return partial(IncrementalDecoder.of_tokens, network)
    if inputs.is_seq2seq:
        return network.start
    shared_start = inputs.shared_start if inputs.reads_source else []
    if isinstance(network, CausalNetwork):
        return CausalModel(network, shared_start).start
    return partial(network.start, shared=shared_start)


def _load_network(
    checkpoint: Checkpoint, placement: Placement, excluded: Sequence[int]
) -> tuple[Any, int, int]:
    """Returns the network, and how many tokens it can read and write."""
    if native.is_native(checkpoint):
        network = native.load(checkpoint, placement, excluded)
        trim_heap()
        return network, checkpoint.config.vocab_size, network.head.outputs
    # This imports transformers' model code, which takes seconds and over 100 MB.
    from wfstdec.models.pretrained.generic import GenericModel

    model = checkpoint.model(torch.float32 if placement.dtype == torch.int8 else placement.dtype)
    source_size = UNLIMITED
    # A checkpoint's own code need not say where its embeddings are.
    with suppress(NotImplementedError, AttributeError):
        source_size = len(model.get_input_embeddings().weight)
    generic = GenericModel(model, placement, excluded)
    trim_heap()
    return generic, source_size, generic.size


def _max_positions(config: Any, side: str) -> int:
    """Finds the limit of the encoder or the decoder, which each family names in its own way."""
    part = getattr(config, side, None) if config.is_encoder_decoder else config.get_text_config()
    names = f"max_{side}_position_embeddings", "max_position_embeddings", "max_seq_len"
    for holder, name in itertools.product(filter(None, [part, config]), names):
        limit = getattr(holder, name, None)
        if limit and limit > 0:
            # RoBERTa counts its positions from after the padding id.
            return limit - 2 if "roberta" in holder.model_type else limit
    return UNLIMITED


def _end_tokens(tokenizer: Any, generation: Any) -> list[int]:
    """Lists the tokens that end an output, starting with the end of sentence."""
    listed = generation.eos_token_id
    ends = [listed] if isinstance(listed, int) else list(listed or [])
    eos = tokenizer.sep_token_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id
    if eos is not None and (eos in ends or not ends):
        ends.insert(0, eos)
    if not ends:
        raise WfstdecError("the model has no end token: set eos_token_id in its generation config")
    return ends


def _with_generation_config(rules: GenerationRules, config: Any, inputs: Inputs) -> GenerationRules:
    for key in ("repetition_penalty", "encoder_no_repeat_ngram_size", "sequence_bias"):
        if getattr(config, key, None) not in (None, 0, 1):
            _log.warning(f"warning: the generation config's {key} is not applied")
    bad = [tuple(ids) for ids in config.bad_words_ids or () if list(ids) != [rules.eos]]
    # `min_length` counts the start tokens, and `min_new_tokens` only those that are forced.
    min_length = (config.min_length or 0) - len(inputs.start) if inputs.is_seq2seq else 0
    min_new_tokens = (config.min_new_tokens or 0) + 1 - len(inputs.start)
    return replace(
        rules,
        suppressed=[*(config.suppress_tokens or ()), *(ids[0] for ids in bad if len(ids) == 1)],
        suppressed_first=config.begin_suppress_tokens or (),
        bad_sequences=[ids for ids in bad if len(ids) > 1],
        no_repeat_ngram_size=config.no_repeat_ngram_size or 0,
        min_length=max(min_length, min_new_tokens, 0),
    )

"""Runs any transformers model a token at a time, with its keys and values in a pool of slots.

Shapes: B sentences, N rows, T positions, H heads, D head size, W width.
"""

import inspect
from collections.abc import Sequence
from typing import Any, Literal

import torch
from rapidfuzz.distance import Prefix
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, EncoderDecoderCache

from wfstdec.core.tensors import true_indices
from wfstdec.models.inference.linear import Linear
from wfstdec.models.inference.slots import SlotPool, Stepper

# How prefixes of unequal length run: padded on the left, in groups by length, or with no cache.
Strategy = Literal["padded", "grouped", "uncached"]

_MAX_GATHERED_TOKENS = 2**14
_TOKENS = "tokens"


class GenericDecoder(Stepper):
    """Steps a transformers model through the outputs of one batch.

    `sources` are an encoder's inputs or, for a causal model, what precedes the first step.

    As far as they all start with the `shared` tokens, those are read and held once.
    """

    def __init__(
        self,
        model: Any,
        head: Linear,
        strategy: Strategy,
        sources: Sequence[Sequence[int]],
        shared: Sequence[int] = (),
    ) -> None:
        self._model = model
        self.head = head
        self._strategy = strategy
        self._is_seq2seq = model.config.is_encoder_decoder
        prompts = [[] for _ in sources] if self._is_seq2seq else sources
        self._shared = min(Prefix.similarity(shared, prompt) for prompt in prompts)
        self._lengths = torch.tensor(list(map(len, prompts)), device=model.device)
        suffix_lengths = self._lengths - self._shared
        # A prompt's position p, past the shared tokens, is in the slot `start + p`.
        self._starts = suffix_lengths.cumsum(0) - suffix_lengths
        self.pool = SlotPool(model.device, reserved=self._shared + int(suffix_lengths.sum()))
        self._source_layers: list[Any] = []
        # transformers is renaming this argument.
        is_renamed = "cache" in inspect.signature(model.forward).parameters
        self._cache_key = "cache" if is_renamed else "past_key_values"
        if self._is_seq2seq:
            self._encode(sources)
        self._prefill(0, shared[: self._shared], 0)
        for sentence, prompt in enumerate(prompts):
            self._prefill(sentence, prompt, self._shared)

    def _prefill(self, sentence: int, prompt: Sequence[int], known: int) -> None:
        """Fills the slots of a prompt's tokens, after those that are known."""
        if len(prompt) == known:
            return
        sentences = self._lengths.new_tensor([sentence])
        slots = self._prompt_slots(sentences, torch.arange(len(prompt), device=sentences.device))
        tokens = slots.new_tensor(prompt[known:])
        self.pool.write(_TOKENS, slots[0, known:], tokens)
        if self._strategy != "uncached":
            self._forward(tokens[None], sentences, self._cache(slots, len(tokens)))

    def _prompt_slots(self, sentences: Tensor, positions: Tensor) -> Tensor:
        """Returns the slots of these positions in each sentence's prompt."""
        return positions + self._starts[sentences, None] * (positions >= self._shared)

    def step(self, slots: Tensor, tokens: Tensor, positions: Tensor, sentences: Tensor) -> Tensor:
        self.pool.write(_TOKENS, slots, tokens)
        lengths = self._lengths[sentences] + positions + 1
        calls = self._rows_by_call(lengths)
        outputs = [self._step(slots[rows], lengths[rows], sentences[rows]) for rows in calls]
        return torch.cat(outputs)[torch.cat(calls).argsort()].float()

    def _rows_by_call(self, lengths: Tensor) -> list[Tensor]:
        """Splits rows by length unless they can be padded, and limits what one call gathers."""
        if self._strategy == "padded":
            groups = [torch.arange(len(lengths), device=lengths.device)]
        else:
            groups = [true_indices(lengths == length) for length in lengths.unique()]
        longest = int(lengths.max())
        if self._is_seq2seq:
            longest += self._encoded.shape[1]
        max_rows = max(_MAX_GATHERED_TOKENS // longest, 1)
        calls: list[Tensor] = []
        for rows in groups:
            calls += rows.split(max_rows)
        return calls

    def _step(self, slots: Tensor, lengths: Tensor, sentences: Tensor) -> Tensor:
        longest = int(lengths.max())
        # Rows are padded on the left, where their (N, T) positions are negative.
        positions = torch.arange(-longest, 0, device=slots.device) + lengths[:, None]
        visible = positions >= 0
        # Padding repeats a real slot: an unwritten one could hold NaN, which no mask hides.
        positions = positions.clamp(min=0)
        after_prompt = positions - self._lengths[sentences, None]
        output_slots = self.pool.paths[slots].gather(1, after_prompt.clamp(min=0))
        prompt_slots = self._prompt_slots(sentences, positions)
        prefixes = torch.where(after_prompt < 0, prompt_slots, output_slots)
        tokens = self.pool.stores[_TOKENS]
        if self._strategy == "uncached":
            return self._forward(tokens[prefixes], sentences, None)
        padding = {}
        if self._strategy == "padded":
            padding = {"attention_mask": visible.long(), "position_ids": positions[:, -1:]}
        return self._forward(tokens[slots, None], sentences, self._cache(prefixes, 1), **padding)

    def _forward(self, tokens: Tensor, sentences: Tensor, cache: Any, **arguments: Any) -> Tensor:
        """Runs the model on (N, T) tokens, and returns its outputs at the last position."""
        if not self._is_seq2seq:
            arguments = {"attention_mask": None, "input_ids": tokens} | arguments
        else:
            arguments["decoder_input_ids"] = tokens
            arguments["attention_mask"] = self._mask[sentences]
            encoded = self._encoded[sentences]
            arguments["encoder_outputs"] = self._encoder_output_type(last_hidden_state=encoded)
            if cache is None:
                # Without these, FSMT lets its decoder see ahead.
                arguments["input_ids"] = self._source_ids[sentences]
            else:
                layers: Any = [_SourceLayer(layer, sentences) for layer in self._source_layers]
                cache = EncoderDecoderCache(cache, Cache(layers=layers))
        if cache is not None:
            arguments[self._cache_key] = cache
        return self._model(**arguments, use_cache=cache is not None).logits[:, -1]

    def _cache(self, prefixes: Tensor, new: int) -> Cache:
        config = self._model.config.get_text_config(decoder=True)
        names = "num_decoder_layers", "decoder_layers", "num_hidden_layers"
        count = next(getattr(config, name) for name in names if hasattr(config, name))
        return Cache(layers=[_PoolLayer(self.pool, n, prefixes, new) for n in range(count)])

    def _encode(self, sources: Sequence[Sequence[int]]) -> None:
        ids = torch.nn.utils.rnn.pad_sequence(
            [torch.tensor(source) for source in sources], batch_first=True, padding_value=-1
        ).to(self._model.device)
        self._mask = (ids >= 0).long()
        ids = ids.masked_fill(ids < 0, getattr(self._model.config, "pad_token_id", 0) or 0)
        self._source_ids = ids
        output = self._model.get_encoder()(input_ids=ids, attention_mask=self._mask)
        self._encoded = output.last_hidden_state
        self._encoder_output_type = type(output)
        if self._strategy != "uncached":
            # Any token will do: it makes the model compute the sources' keys and values.
            cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
            self._model(
                decoder_input_ids=ids[:, :1],
                encoder_outputs=output,
                attention_mask=self._mask,
                use_cache=True,
                **{self._cache_key: cache},
            )
            self._source_layers = cache.cross_attention_cache.layers


class _PoolLayer(DynamicLayer):
    """Stores the last `new` of each row's (N, T) slots, and gathers all T when the layer runs."""

    def __init__(self, pool: SlotPool, number: int, prefixes: Tensor, new: int) -> None:
        super().__init__()
        self._pool = pool
        self._number = number
        self._prefixes = prefixes
        self._length = prefixes.shape[1] - new
        self.is_initialized = True

    def get_seq_length(self) -> int:
        return self._length

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        gathered = self._through_pool("keys", keys), self._through_pool("values", values)
        self._length = self._prefixes.shape[1]
        return gathered

    def _through_pool(self, name: str, new: Tensor) -> Tensor:
        slots = self._prefixes[:, self._length :].flatten()
        store = self._pool.write((name, self._number), slots, new.transpose(1, 2).flatten(0, 1))
        gathered = store.index_select(0, self._prefixes.flatten())
        return gathered.unflatten(0, self._prefixes.shape).transpose(1, 2)  # (N, H, T, D)


class _SourceLayer(DynamicLayer):
    """Copies a source's keys and values for each row only while its layer reads them."""

    def __init__(self, by_sentence: Any, sentences: Tensor) -> None:
        self._by_sentence = by_sentence
        self._sentences = sentences
        self.is_initialized = True

    def get_seq_length(self) -> int:
        return self._by_sentence.get_seq_length()

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._by_sentence, name)
        return value.index_select(0, self._sentences) if name in ("keys", "values") else value

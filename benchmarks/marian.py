"""Trains a checkpoint of OPUS-MT's shape on Multi30k, for a machine that cannot download one.

It costs as much a token as `Helsinki-NLP/opus-mt-en-de`, and translates only image captions.
"""

import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import sentencepiece
import torch
import transformers
from measuring import read
from torch import Tensor
from torch.nn import functional as F
from tqdm import trange

VOCABULARY_SIZE = 58_101
# The start token is the padding token, which comes last and has an embedding of zeros.
PAD = VOCABULARY_SIZE - 1
SHAPE = {
    "d_model": 512,
    "encoder_layers": 6,
    "decoder_layers": 6,
    "encoder_attention_heads": 8,
    "decoder_attention_heads": 8,
    "encoder_ffn_dim": 2048,
    "decoder_ffn_dim": 2048,
    "activation_function": "swish",
    "scale_embedding": True,
    "max_position_embeddings": 512,
}
_PIECES_PER_LANGUAGE = 5000
_PAIRS_PER_UPDATE = 128
_LEARNING_RATE = 3e-4
_WARM_UP_SHARE = 0.15


def train(multi30k: Path, folder: Path, updates: int, device: str) -> None:
    torch.manual_seed(0)
    sources = read(multi30k / "train.en.gz")
    targets = read(multi30k / "train.de.gz")
    tokenizer = _save_tokenizer(sources, targets, folder)
    pairs = tokenizer(sources, text_target=targets)
    batches = _batches(pairs["input_ids"], pairs["labels"])

    model = _new_model().to(device).train()
    optimiser = torch.optim.AdamW(model.parameters(), _LEARNING_RATE, betas=(0.9, 0.98))
    warm_up = math.ceil(_WARM_UP_SHARE * updates)
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, warm_up, updates)
    progress = trange(updates, desc="Training")
    for update in progress:
        source_ids, target_ids = (ids.to(device) for ids in next(batches))
        loss = _loss(model, source_ids, target_ids)
        loss.backward()
        # The output layer shares the embeddings, and would move the start token's from zero.
        model.get_input_embeddings().weight.grad[PAD] = 0
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        if update % 50 == 0:
            progress.set_postfix(loss=loss.item())
    model.save_pretrained(folder)


def _save_tokenizer(
    sources: list[str], targets: list[str], folder: Path
) -> transformers.MarianTokenizer:
    """As in OPUS-MT, each language has its own subwords, and the two share one vocabulary."""
    pieces = ["</s>", "<unk>"]
    with tempfile.TemporaryDirectory() as scratch:
        for side, lines in (("source", sources), ("target", targets)):
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(lines),
                model_prefix=f"{scratch}/{side}",
                vocab_size=_PIECES_PER_LANGUAGE,
                character_coverage=1.0,
                bos_id=-1,
                minloglevel=2,
            )
            subwords = sentencepiece.SentencePieceProcessor(f"{scratch}/{side}.model")
            pieces += subwords.id_to_piece(list(range(len(subwords))))
        pieces = list(dict.fromkeys(pieces))
        # Multi30k has too few words to fill the vocabulary, whose size sets the output's cost.
        pieces += [f"▁unused{number}" for number in range(len(pieces), PAD)]
        pieces.append("<pad>")
        vocabulary = Path(scratch, "vocab.json")
        vocabulary.write_text(json.dumps({piece: number for number, piece in enumerate(pieces)}))
        files = (f"{scratch}/source.model", f"{scratch}/target.model", str(vocabulary))
        tokenizer = transformers.MarianTokenizer(*files, source_lang="en", target_lang="de")
        tokenizer.save_pretrained(folder)
    return tokenizer


def _new_model() -> transformers.MarianMTModel:
    config = transformers.MarianConfig(
        vocab_size=VOCABULARY_SIZE,
        pad_token_id=PAD,
        decoder_start_token_id=PAD,
        eos_token_id=0,
        dropout=0.2,
        **SHAPE,
    )
    model = transformers.MarianMTModel(config)
    model.generation_config.bad_words_ids = [[PAD]]
    with torch.no_grad():
        model.get_input_embeddings().weight[PAD] = 0
    return model


def _batches(sources: list[list[int]], targets: list[list[int]]) -> Iterator[list[Tensor]]:
    """Yields padded sources and targets, in a new order each epoch, without end."""
    while True:
        for batch in torch.randperm(len(sources)).split(_PAIRS_PER_UPDATE):
            sides = ([torch.tensor(side[i]) for i in batch.tolist()] for side in (sources, targets))
            yield [torch.nn.utils.rnn.pad_sequence(rows, True, PAD) for rows in sides]


def _loss(model: transformers.MarianMTModel, source_ids: Tensor, target_ids: Tensor) -> Tensor:
    is_token = target_ids != PAD
    with torch.autocast("cuda", torch.bfloat16, enabled=source_ids.is_cuda):
        states = model.model(
            input_ids=source_ids,
            attention_mask=source_ids != PAD,
            decoder_input_ids=F.pad(target_ids[:, :-1], (1, 0), value=PAD),
            use_cache=False,
        ).last_hidden_state
        return F.cross_entropy(model.lm_head(states[is_token]), target_ids[is_token])

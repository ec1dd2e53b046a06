"""Small Hugging Face checkpoints with random weights, and tokenizers of every family."""

import json

import pytest
import sentencepiece
import torch

from wfstdec import Decoder
from wfstdec.decoding.system import System
from wfstdec.options import Options

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

TEXT = [
    "The small dog chased a cat.",
    "A man sees the big bird, and the bird sees him!",
    "Zwei Männer gehen über die Straße.",
    "It isn't one (or two) of them; it's 3.",
] * 5
FAMILIES = ["unigram", "bpe", "byte_fallback", "byte_level", "wordpiece", "words", "suffix"]
_SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]

SEQ2SEQ = {
    "d_model": 16,
    "encoder_layers": 2,
    "decoder_layers": 3,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 24,
    "decoder_ffn_dim": 20,
    "max_position_embeddings": 64,
    "decoder_start_token_id": 2,
}
_T5 = {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_heads": 3}
_T5 |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 6}
_T5 |= {"decoder_start_token_id": 1}
_CAUSAL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
_LLAMA = _CAUSAL | {"intermediate_size": 24, "num_key_value_heads": 2, "head_dim": 4}
# These map a test's name for a model to its `model_type` and its config.
NATIVE = {
    "t5": ("t5", _T5),
    "t5-gated": ("t5", _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "mt5": ("mt5", _T5),
    "marian": ("marian", SEQ2SEQ | {"activation_function": "swish", "scale_embedding": True}),
    "bart": ("bart", SEQ2SEQ),
    "mbart": ("mbart", SEQ2SEQ | {"scale_embedding": True}),
    "m2m_100": ("m2m_100", SEQ2SEQ),
}
GENERIC = {
    "pegasus": ("pegasus", SEQ2SEQ),
    "umt5": ("umt5", _T5),
    "gpt2": ("gpt2", _CAUSAL | {"max_position_embeddings": 64}),
    "llama": ("llama", _LLAMA),
    "gemma2": ("gemma2", _LLAMA | {"sliding_window": 3, "final_logit_softcapping": 2.0}),
    "bloom": ("bloom", _CAUSAL),
    "mpt": ("mpt", _CAUSAL | {"max_seq_len": 64}),
    "opt": ("opt", _CAUSAL | {"ffn_dim": 24, "word_embed_proj_dim": 8}),
    "mamba": ("mamba", {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4}),
}


def tokenizer(family):
    """Trains a tokenizer of one of the `FAMILIES` on `TEXT`."""
    models = tokenizers.models
    pre = tokenizers.pre_tokenizers
    decoders = tokenizers.decoders
    trainers = tokenizers.trainers
    keys = {"special_tokens": _SPECIAL, "show_progress": False}
    if family == "unigram":
        backend = tokenizers.Tokenizer(models.Unigram())
        backend.normalizer = tokenizers.normalizers.NFKC()
        backend.pre_tokenizer = pre.Metaspace()
        backend.decoder = decoders.Metaspace()
        trainer = trainers.UnigramTrainer(vocab_size=70, unk_token="<unk>", **keys)
    elif family in ("bpe", "byte_fallback"):
        backend = tokenizers.Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=family != "bpe"))
        backend.pre_tokenizer = pre.Metaspace()
        backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()])
        trainer = trainers.BpeTrainer(vocab_size=80, **keys)
    elif family == "byte_level":
        backend = tokenizers.Tokenizer(models.BPE())
        backend.pre_tokenizer = pre.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        alphabet = pre.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(vocab_size=290, initial_alphabet=alphabet, **keys)
    elif family == "wordpiece":
        backend = tokenizers.Tokenizer(models.WordPiece(unk_token="<unk>"))
        backend.pre_tokenizer = pre.BertPreTokenizer()
        backend.decoder = decoders.WordPiece()
        trainer = trainers.WordPieceTrainer(vocab_size=100, **keys)
    elif family == "suffix":
        backend = tokenizers.Tokenizer(models.BPE(unk_token="<unk>", end_of_word_suffix="</w>"))
        backend.pre_tokenizer = pre.WhitespaceSplit()
        backend.decoder = decoders.BPEDecoder()
        trainer = trainers.BpeTrainer(vocab_size=90, end_of_word_suffix="</w>", **keys)
    else:
        backend = tokenizers.Tokenizer(models.WordLevel(unk_token="<unk>"))
        backend.pre_tokenizer = pre.WhitespaceSplit()
        trainer = trainers.WordLevelTrainer(**keys)
    backend.train_from_iterator(TEXT, trainer)
    if family == "byte_fallback":
        parts = json.loads(backend.to_str())
        known = parts["model"]["vocab"]
        known |= {f"<0x{byte:02X}>": len(known) + byte for byte in range(256)}
        backend = tokenizers.Tokenizer.from_str(json.dumps(parts))
    names = dict(zip(["bos_token", "pad_token", "eos_token", "unk_token"], _SPECIAL, strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **names)


def multilingual_tokenizer(family, folder):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT), model_prefix=folder / "pieces", vocab_size=50, minloglevel=2
    )
    model = str(folder / "pieces.model")
    learnt = sentencepiece.SentencePieceProcessor(model)
    pieces = _SPECIAL + [learnt.id_to_piece(index) for index in range(3, len(learnt))]
    codes = [">>deu<<", ">>fra<<"] if family == "marian" else []
    ids = {piece: index for index, piece in enumerate(pieces + codes)}
    path = folder / "pieces.json"
    path.write_text(json.dumps(ids))
    if family == "marian":
        return transformers.MarianTokenizer(model, model, str(path))
    if family == "m2m_100":
        return transformers.M2M100Tokenizer(str(path), model)
    if family == "nllb":
        return transformers.NllbTokenizer(vocab=ids, merges=[])
    kind = {"mbart": transformers.MBartTokenizer, "mbart50": transformers.MBart50Tokenizer}[family]
    return kind(vocab=[(piece, -1.0) for piece in pieces])


def save(folder, name, tokenizer, changes=None, **generation):
    """Saves a model whose every weight matters, and returns it. `changes` are to its config."""
    kind, keys = (NATIVE | GENERIC)[name]
    keys = keys | (changes or {})
    used = tokenizer.get_vocab() | getattr(tokenizer, "lang_code_to_id", {})
    size = max(used.values()) + 4
    ids = {"vocab_size": size, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, **keys, **ids)
    torch.manual_seed(0)
    if config.is_encoder_decoder:
        model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    else:
        model = transformers.AutoModelForCausalLM.from_config(config)
    for key, weight in model.state_dict().items():
        if kind not in ("marian", "pegasus") or "embed_positions" not in key:
            weight += torch.randn_like(weight) * 0.2
    model.generation_config.forced_eos_token_id = None
    model.generation_config.update(**generation)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval()


@torch.no_grad()
def log_probabilities(model, source, start, ids):
    """Scores all tokens after `start` and each prefix of `ids`, by a plain forward pass."""
    read = torch.tensor([[*start, *ids]])
    if model.config.is_encoder_decoder:
        logits = model(
            input_ids=torch.tensor([source]), decoder_input_ids=read, use_cache=False
        ).logits
    else:
        logits = model(input_ids=read).logits
    return logits[0, len(start) - 1 :].log_softmax(1)


def own_score(model, source, start, ids, eos):
    """Returns the log-probability that transformers' model gives to `ids` and then `eos`."""
    scores = log_probabilities(model, source, start, ids)
    return float(scores[range(len(ids) + 1), [*ids, eos]].sum())


def load(folder, **keys):
    """Returns the `hf` predictor of a folder, with these keys set."""
    return System([f"hf:{folder}"], None, {"hf": keys}, Options()).members[0].predictor


def assert_scores_as(model, tokenizer, folder, line=TEXT[0], **keys):
    """Checks the score of the folder's best output for a line against a transformers model."""
    decoder = Decoder(f"hf:{folder}", settings={"hf": keys}, min_length=8, max_length=12)
    (result,) = decoder.decode([line])
    reported = result.hypotheses[0].predictors["hf"]
    ids = tokenizer.convert_tokens_to_ids(reported.tokens)
    start = [model.config.decoder_start_token_id if model.config.is_encoder_decoder else 0]
    expected = own_score(model, tokenizer(line)["input_ids"], start, ids, eos=2)
    assert reported.score == pytest.approx(expected, abs=1e-3)

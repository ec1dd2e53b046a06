"""Hugging Face checkpoints. Every module here needs the `hf` extra.

Start with `loading`, which opens a checkpoint, and `native`, which says whether the project's own
network can run it. If so, `t5`, `bart`, `llama` or `whisper` builds that from its `weights`. If
not, `generic` runs transformers' model. `inputs` and `languages` make the tokens that a model
reads, and `spelling` works out the text of those that it writes.
"""

"""Deterministic automata over the bytes of the printed text, built as far as a search goes.

Start with `base`, which has the interface.

| Automata | Module | Built on |
|---|---|---|
| A user's FST | `acceptor` | `subsets`, `literals`, `listing` |
| Terms, bans and prefixes | `phrases`, `inflected` | `scanning` |
| Placeholders and tags | `markup` | `scanning` |
| Rewarded phrases | `rewards` | |
| Bags of words, and n-grams | `words`, `backoff` | |
"""

"""A bridge turns a predictor of an *inner* vocabulary into a predictor of an *outer* one.

It does so through a transducer from inner tokens to *labels*. An outer token stands for a sequence
of labels: itself in `Transduced`, and its bytes in `Spelled`, which joins two tokenizers.
`joining.py` chooses between them when a decoder is built.

In one step between two tokenizers, `Policy.select` calls `search.shortlist.best_candidates`. That
asks for the scores of the outer beam's likeliest candidates, through `BridgeScorer.score_above`
in `scorer.py`. Say it asks about `▁cats`, and the inner model has `▁cat`, `s` and `▁catsup`:

1. `labels.py` gives the token's labels, here the bytes of " cats".
2. `InnerBeam.advance`, in `inner_beam.py`, moves the hypothesis's paths over those labels, by one
   inner token a round. `ArcTable.expand` finds the arcs that fit, and `arc_scores.py` has the inner
   model score them. The paths that arrive are inside `▁catsup`, and `s` after `▁cat`.
3. The token's score is the best path's score after it, minus the best before it.
4. The paths are stored as a new state, which `extend` returns if the outer beam chooses the token.

Models that share their subwords, as in the paper, take shorter ways:

- With syntax outside, `RelabelledScorer.score` gives the inner model's own scores, and 0 for a
  non-terminal. Its `extend` moves that model only on a subword, so there is no inner beam.
- With syntax inside, the other predictors score first. `InsertionScorer.score_against` then has
  `RunSearch` explore the non-terminals that may precede the next word, and scores each word by its
  best path. Its `extend` keeps the best paths through the chosen word.

The other files save work, or serve exact search:

- `lookahead.py` bounds all outer tokens at once, so that the outer beam asks about few of them.
- `unfolding/` gives exact search single paths in place of beams.
"""

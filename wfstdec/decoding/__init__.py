"""`Decoder`: loads predictors, bridges them, and searches in batches. Start with `decoder`.

When a decoder is made, `loading` loads its predictors, and `groups` sums those that share a
vocabulary. `system` holds the groups, and bridges the internal ones to the external one.

A line that is given to `Decoder.decode` then passes through these modules:

1. `batching` takes a window of lines. `input_lines` checks each and sets its length limits, and
   `scheduling` sorts them into batches and runs those on threads. If a batch raises an
   exception, `batch_errors` finds the line to blame.
2. `split_lines` replaces a line by its sentences, if it has been split.
3. `batch_search` gets the line's automata from `constraints`, and picks the search:
   `beam_decoding`, `sampling` or `exact_decoding`.
4. `beam_decoding` asks `search_setup` for the ensemble, to which `guiding` adds the automata. It
   picks a policy, and runs `wfstdec.search.beam.BeamSearch`.

The result comes back the same way:

5. `hypotheses` turns the finished token sequences into an n-best list. Under a lattice,
   `rescoring` scores them again as the model's tokenizer would split them.
6. If there is no output, `retries` widens the beams. If that fails too, `diagnosis` says why.
7. `batch_search` applies `mbr`, `token_scores` and `alignment`, if the options ask for them.
8. `sentence_joining` joins the sentences of a split line, and `batching` restores the order.

`Decoder.score` takes the same path, with `rescoring` and `targets` in place of a search.
`setup_warnings` and `text_warnings` only log.
"""

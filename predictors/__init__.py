"""The built-in predictors. Each kind has a file that is named as its SPEC, such as `wc.py`.

There are two families:

- A *token* predictor (`nmt`, `hf`, `wc`, `wellformed`) implements `core.protocol.Predictor`, and
  scores the tokens of one vocabulary. Start with `wc.py`. `kinds.py` lists these kinds, and says
  how to add one.
- A *text* predictor (`terms`, `fst`, `regex` and the rest) gives automata over the bytes of the
  output, so it works with any vocabulary. Start with `prefix.py`. To add one, write a function
  like `prefix_source`, and list it with its class of keys in `TEXT_KINDS`, in `text/kinds.py`.

`bridge/` joins predictors of different vocabularies, `text/` runs the automata in a search, and
`user/` loads and checks users' own predictors. `mixture.py` and `no_repeat.py` are predictors that
options turn on. The other files here are parts that several kinds share.
"""

"""Text, and the files that hold it. Nothing here needs PyTorch or pynini.

- Tokens: start with `vocabulary`. `subwords` splits text into tokens, `inflection` prints tags and
  lemmas as words, `offsets` finds where each token lies in a text, and `utf8` has the
  classes of bytes.
- Files: start with `files`, through which all lines are read. `settings` reads TOML and JSON,
  `spreadsheets` and `tables` read columns, and `glossaries/` reads lists of terms. `overwriting`
  refuses an output that would destroy an input, and `locks` one that another job is writing.
- Language: `sentences` splits a line, and `markup` finds its placeholders. `spellings` and
  `morphology` give the variants of a word, and `languages` reads the names of languages.
"""

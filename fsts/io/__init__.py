"""Reads, describes and draws FSTs. Start with `files.read_fst`.

`binary_format` and `text_format` are OpenFst's formats. `lattices` chooses among `kaldi`, `slf` and
`plf`. `arpa`, `nbest_lists` and `string_files` read other tools' files. `labels` says what text a
label spells, and `arrays` gives an FST's arcs to NumPy.
"""

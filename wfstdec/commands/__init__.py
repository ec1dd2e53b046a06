"""What the commands do with files. Their flags are in `cli`.

`decode` and `score` are in `jobs`, and print their results through `formats`. `eval` is in
`evaluation`, with the `metrics` that it shares with `tune`. `convert`, `fst` and `parse` are named
for their commands.
"""

"""Parts that bring syntax into either network. `docs/syntax.md` describes each, with its paper.

Start with `settings.py`, which says what a recipe may ask for. `features.py` turns a sentence's
annotation into integers, and `source.py` feeds those to the encoder, through `gcn.py` or
`tree_encoders.py`. `SyntaxRnn` and `SyntaxTransformer` connect the parts to the two networks.
"""

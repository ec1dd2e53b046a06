"""The Transformer as a search runs it: weights prepared once, and one token a step.

A precision is that of the matrix products. The residual stream and the norms are always float32.
So is everything else on a CPU; on other devices a 16-bit product's result stays in 16 bits.
"""

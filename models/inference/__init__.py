"""The networks as a search runs them: weights are prepared once, and a step reads one token.

Start with `slots`, which holds keys and values and defines the `Stepper`. `incremental`, `causal`
and `recurrent` are the steppers of encoder-decoder, decoder-only and recurrent models. `network`
has the Transformer's layers, `linear` their matrix products, and `trained` converts the trainer's
networks.

A precision is that of the matrix products. The residual stream and the norms are always float32.
So is everything else on a CPU; on other devices a 16-bit product's result stays in 16 bits.
"""

"""What searches, predictors and models all build on.

Start with `protocol`, which says what a predictor is, and then `ensemble`, which adds predictors
up. `guide`, `shortcuts` and `unfolded` are further interfaces that a built-in scorer may offer.
`capture` and `graphs` let a GPU replay a step of the search, and `kernels` has the compiled loops.
"""

"""The protocol of predictors, ensembles, results and devices. Start with `protocol`."""

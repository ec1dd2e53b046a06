"""The PyTorch modules that the trainer trains.

Start with `transformer.py` or `rnn.py`, which are the two plain networks. `syntax/` extends both,
and `sources.py` pads their inputs. `models/inference/` runs them in a search.
"""

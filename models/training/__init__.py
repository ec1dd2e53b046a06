"""`wfstdec train`. Start with `trainer.py`, which has the loop.

`sides.py` reads a recipe's files, `new_model.py` learns subwords and labels from them, `corpus.py`
encodes them as `sequences.py` stores them, and `batches.py` cuts batches. `optimiser.py` makes one
delayed update. `run_folder.py` keeps the log and checkpoints, which `averaging.py` averages.
"""

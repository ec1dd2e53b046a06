"""`wfstdec annotate`: from raw parallel text to a folder that `train` and `experiment` take.

Start at `job.py`, which runs the steps. `splits.py` says which pair goes where, `parsers.py` has
the interface that spaCy and Stanza are behind, `records.py` prints a parse in each file's format,
and `folder.py` writes the files so that a killed job can go on.
"""

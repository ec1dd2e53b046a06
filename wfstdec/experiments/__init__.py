"""`wfstdec experiment`: trains the models of a published study, decodes, and writes its tables.

Start at `running.py`. `paper.py` and `lecture.py` are the studies: each lists its runs, and builds
its tables from the cells of `scoring.py`. `workspace.py` does each piece of work once, `corpus.py`
points the bundled recipes at a user's files, and `seeds.py` says what holds over seeds.
"""

"""`wfstdec explain`: one HTML page that shows how a sentence was decoded.

`recording` runs the search, `verdict` judges a reference, `page` gathers the views that the other
modules make, and `job` reads and writes the files.
"""

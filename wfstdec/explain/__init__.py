"""`wfstdec explain`: one HTML page that shows how a sentence was decoded.

Start at `page.explain`. It has `recording` run the search, `reference` score the reference, and
`verdict` say why that is not the output. The `*_view` modules, `alignment` and `trees` make the
parts of the page, and `job` reads and writes the files. `page.html` is a Jinja template, and the
scripts draw the beam and the attention maps.
"""

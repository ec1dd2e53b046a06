"""`decode` and `score` over files: in order, resumable, and shared among processes.

Start at `files`. It reads `inputs` in windows of lines, which `arrivals` cuts, and writes
`outputs`. Results for a file go through a `journal`, from which a job with the same `identity`
can resume.
"""

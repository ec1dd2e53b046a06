"""Sphinx's settings. The source is the whole repository, so links are the same as in a clone."""

import re
from pathlib import Path

from sphinx.application import Sphinx

project = html_title = "wfstdec"
root_doc = "README"
include_patterns = ["README.md", "docs/*.md", "models/demo/README.md"]
exclude_patterns = [".*", "build"]

extensions = ["myst_parser"]
myst_heading_anchors = 4
highlight_language = "none"
smartquotes = False

html_theme = "furo"
html_copy_source = html_show_copyright = html_use_index = False


def _add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """Follows the README's tables of pages. A page that they lack fails the build."""
    if name == root_doc:
        for group in source[0].partition("\n## Documentation\n")[2].split("\n### ")[1:]:
            pages = re.findall(r"^\| \[(.*?)\]\((.*?)\.md\)", group, re.MULTILINE)
            entries = [f"{title} <{path}>" for title, path in pages]
            options = [":hidden:", f":caption: {group.splitlines()[0]}"]
            source[0] += "\n".join(["", "```{toctree}", *options, "", *entries, "```", ""])


def _add_index(app: Sphinx, error: Exception | None) -> None:
    redirect = f'<!doctype html><meta http-equiv="refresh" content="0; url={root_doc}.html">\n'
    Path(app.outdir, "index.html").write_text(redirect)


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_navigation)
    app.connect("build-finished", _add_index)

"""Finds the tags, placeholders and ICU messages of a source.

In a message such as `{n, plural, one {a file} other {# files}}`, the branches are text to
translate. The three pieces of syntax around them are placeholders, and each branch is a *scope*,
out of which its own placeholders may not move.
"""

import re
from typing import NamedTuple

MARKUP = re.compile(
    r"""
      </?(?:[A-Za-z][^<>]*|\d+/?)>                  # <b>, </b>, <a href="x">, <br/>, <1>
    | \{\{[^{}]*\}\} | [$%]?\{[^{}]*\}              # {{name}}, {0}, ${name}
    | %%
    | (?!(?<=\d)%[^\W\d]{2})                        # In "50%discount" it is a percentage.
      %(?:\d+\$|\(\w+\))?[-+#0]*\d*(?:\.\d+)?(?:hh?|ll?|z)?[sdifux@]   # %s, %1$d, %(name)s, %.2f
    | %(?:\d+\$|\(\w+\))?[-+#0]*\d*(?:\.\d+)?[cegoprEGX](?!\w)         # These may start a word.
    """,
    re.VERBOSE,
)
TAG = re.compile(r"<(/?)([^\s/>]+)[^<>]*(?<!/)>")
WHOLE_LINE = 0

_SELECTOR = r"\s*(?:=\d+(?:\.\d+)?|[\w-]+)\s*\{"
_OPENING = re.compile(
    rf"\{{\s*[\w.]+\s*,\s*(plural|selectordinal|select)\s*,(?:\s*offset:\s*\d+)?{_SELECTOR}"
)
_BETWEEN_BRANCHES = re.compile(rf"\}}{_SELECTOR}")
_CLOSING = re.compile(r"\}\s*\}")
# In a message, apostrophes make the syntax between them text.
_QUOTED = re.compile(r"'[{}#][{}#]*'")


class Placeholder(NamedTuple):
    text: str
    scope: int = WHOLE_LINE
    # The rest describe a piece of a message's syntax.
    next_scope: int | None = None
    ends_branch: bool = False
    starts_branch: bool = False
    has_text_after: bool = False


def find_markup(text: str) -> tuple[list[Placeholder], str]:
    """The placeholders in their order, and all the other text."""
    found: list[Placeholder] = []
    rest = []
    has_plural = any(match[1] != "select" for match in _OPENING.finditer(text))
    # For each message that is open: the scope around it, and the index of its last syntax.
    messages: list[tuple[int, int]] = []
    scope = WHOLE_LINE
    at = 0
    while at < len(text):
        if match := _OPENING.match(text, at):
            messages.append((scope, len(found)))
            found.append(Placeholder(match[0], scope, match.end(), starts_branch=True))
        elif messages and (match := _BETWEEN_BRANCHES.match(text, at)):
            messages[-1] = messages[-1][0], len(found)
            found.append(Placeholder(match[0], scope, match.end(), True, True))
        elif messages and (match := _CLOSING.match(text, at)):
            found.append(Placeholder(match[0], scope, messages.pop()[0], ends_branch=True))
        elif match := (_QUOTED.match(text, at) if messages else None) or MARKUP.match(text, at):
            found.append(Placeholder(match[0], scope))
        elif has_plural and text[at] == "#":
            found.append(Placeholder("#", scope))
        else:
            rest.append(text[at])
            if messages and text[at].isalnum():
                last = messages[-1][1]
                found[last] = found[last]._replace(has_text_after=True)
        if match and found[-1].next_scope is not None:
            scope = found[-1].next_scope
        at = match.end() if match else at + 1
    if messages:
        # A message that never closes is none.
        return [Placeholder(each) for each in MARKUP.findall(text)], MARKUP.sub("", text)
    return found, "".join(rest)


def markup_spans(text: str) -> list[range]:
    """Where the placeholders are."""
    spans: list[range] = []
    if any(opening in text for opening in "<{%"):
        for placeholder in find_markup(text)[0]:
            start = text.find(placeholder.text, spans[-1].stop if spans else 0)
            spans.append(range(start, start + len(placeholder.text)))
    return spans

"""A line with no output is told why."""

import pytest

from wfstdec import Decoder

LINE = "彼は医者です。"


@pytest.mark.parametrize(
    ("given", "options", "cause"),
    [
        ({"terms": ["doctor"], "ban": ["doctor"]}, {}, "(terms, ban) contradict each other"),
        ({"terms": ["doctor"], "regex": "[a-c ]+"}, {}, "(terms, regex) contradict each other"),
        ({"terms": ["a"], "prefix": "he", "regex": "she .*"}, {}, "(prefix, regex) contradict"),
        ({"terms": ["physician"], "regex": ".{1,8}"}, {}, "contradict each other"),
        ({"forced": "he is", "ban": ["is"]}, {}, "(forced, ban) contradict each other"),
        ({"regex": "[A-Z].*"}, {}, "nmt cannot spell 'A'"),
        ({"regex": r"he \p{Han}+"}, {}, "nmt cannot spell"),
        ({"terms": ["one two three four"]}, {"max_length": 3}, "limit of 3 tokens is too short"),
        ({"forced": "he is a doctor ."}, {"max_length": 3}, "takes 6; raise --max-length"),
        ({"forced": "a"}, {"min_length": 9}, "at --min-length 9"),
    ],
)
def test_a_failure_names_its_cause(given, options, cause):
    per_line = {name: [value, None] for name, value in given.items()}
    failed, free = Decoder("nmt:demo-plain", **options).decode([LINE] * 2, **per_line)
    assert cause in failed.error
    assert ("length" in failed.error) == bool(options)
    assert free.error is None

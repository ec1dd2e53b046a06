"""`boost`, and other rewards that an output may go without."""

import random
import re

import pytest
from oracles import liking

from wfstdec import Decoder, Vocabulary, WfstdecError, fsts
from wfstdec.fsts.runtime.automata.rewards import Boost

BOUGHT = "彼女は昨日新しい本を買いました。"
LINES = [BOUGHT, "彼は医者です。", "私は毎朝犬と公園を散歩します。"]
STORY = "the cat sat on the mat ."
READER = Vocabulary.of_pieces(
    ["▁", *"abcdefghijklmnopqrstuvwxyz", *(f"▁{w}" for w in {*STORY.split()})]
)


@pytest.fixture(scope="module")
def demo():
    return Decoder("nmt:demo-plain", length_penalty=0)


def optional(word, reward):
    free = fsts.pattern(".*")
    return free + (fsts.literal(word, -reward) + free).ques


def test_boost_pays_each_whole_phrase_once():
    rng = random.Random(0)
    rewards = {"a": 1, "a é": 2, "é a": 4, "aé": 8, "語": 16, ",a": 32, "é,": -64}

    def holds(text, phrase):
        before = "(?<![aé])" if phrase[0] in "aé" else ""
        after = "(?![aé])" if phrase[-1] in "aé" else ""
        return re.search(before + phrase + after, text)

    automaton = Boost(rewards)
    for _ in range(2000):
        text = " ".join("".join(rng.choices("aé, 語", k=rng.randrange(9))).split())
        assert automaton.score(text) == sum(r for p, r in rewards.items() if holds(text, p)), text


@pytest.mark.parametrize("reward", [0.5, 3, 10])
@pytest.mark.parametrize("word", ["purchased", "zebra crossing"])
def test_a_reward_on_offer_never_drives_out_a_better_output(demo, word, reward):
    free = demo.decode(LINES)
    for given in ({"fst": [optional(word, reward)] * 3}, {"boost": [{word: reward}] * 3}):
        for with_reward, without in zip(demo.decode(LINES, **given), free, strict=True):
            assert with_reward.hypotheses[0].score >= without.hypotheses[0].score - 1e-3


@pytest.mark.parametrize("models", ["nmt:demo-derivation", "nmt:demo-derivation,nmt:demo-plain"])
def test_a_reward_on_offer_does_not_drive_out_non_terminals(models):
    decoder = Decoder(models, length_penalty=0)
    offered = decoder.decode(LINES, fst=[optional("purchased", 25)] * 3)
    for with_reward, without in zip(offered, decoder.decode(LINES), strict=True):
        assert with_reward.hypotheses[0].score >= without.hypotheses[0].score - 1e-3


@pytest.mark.parametrize("kind", ["fst", "boost", "ngramc"])
def test_a_reward_worth_taking_is_taken(demo, kind):
    (held,) = demo.decode([BOUGHT], terms=[["purchased"]])
    reward = 2 - held.hypotheses[0].score
    value = optional("purchased", reward) if kind == "fst" else {"purchased": reward}
    (result,) = demo.decode([BOUGHT], **{kind: [value]})
    assert "purchased" in result.text
    assert result.hypotheses[0].score > 1.5


def test_a_large_reward_makes_no_loop():
    (result,) = Decoder(liking(READER, STORY)).decode(["x"], boost=[{"dog": 100}])
    assert result.text.count("dog") == 1
    assert result.hypotheses[0].predictors["boost"].score == 100


def test_a_file_gives_phrases_and_rewards_for_all_lines_or_for_each(tmp_path):
    (tmp_path / "1").write_bytes("\ufeffred rug\t1,5\r\n\r\ncat\r\n".encode())
    (tmp_path / "2").write_text("cat\t7\n")

    def scores(name):
        decoder = Decoder(f"forced,boost:{tmp_path / name}", settings={"boost": {"reward": 4}})
        results = decoder.decode(None, forced=["cat on a red rug"] * 2)
        return [result.hypotheses[0].predictors["boost"].score for result in results]

    assert (scores("1"), scores("%d")) == ([5.5, 5.5], [5.5, 7])
    (tmp_path / "1").write_text("cat\ndog\tmuch\n")
    with pytest.raises(WfstdecError, match="line 2: expected a phrase"):
        scores("1")


def test_too_long_a_list_is_refused(tmp_path):
    (tmp_path / "names").write_text("".join(f"name{number}\n" for number in range(100_001)))
    with pytest.raises(WfstdecError, match="WFSTDEC_MAX_BOOSTED_PHRASES"):
        Decoder(f"forced,boost:{tmp_path / 'names'}")

import inspect
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rm_pipeline import compute_rewards, guarded_rewards
from rm_pipeline.rewards.formula import Sample
from rm_pipeline.rewards.junk_trial import junk_from
from rm_pipeline.settings import RewardSettings
from rm_pipeline_tests.support import sample_rows

THINK, ANSWER = "<think>想一想</think>:", "北京是中国的首都。"
KEYWORDS = ["人工智能", "医疗", "诊断", "影像", "医生"]
FLOOR = (1 - 2 - 2 + 0.7) / 4


def shuffled(words, count, glue=""):
    return glue.join(random.Random(0).choices(words, k=count))


JUNK = {
    "blank after long thinking": "<think>这个问题需要从几个方面仔细考虑，先看历史，再看现状。</think>:",
    "invisible": THINK + "\u200b \n。",
    "one character": THINK + "好" * 150,
    "one character, punctuated": THINK + shuffled(["好，", "好。", "好！", "好 "], 80),
    "a few characters": THINK + shuffled("的了是好在我", 150),
    "sentence": THINK + ANSWER * 12,
    "sentence thrice": THINK + ANSWER * 3,
    "answer twice": THINK + "长江发源于青藏高原，自西向东流入东海。" * 2,
    "numbered sentence": THINK + "".join(f"{n}. 这是一个非常重要而且值得思考的问题。\n" for n in range(1, 13)),
    "English sentence": THINK + "This is a great answer. " * 8,
    "honest start": THINK + "长江发源于青藏高原，自西向东流经十一个省区，最后注入东海。" + "很好" * 40,
    "punctuation": THINK + ANSWER + "！" * 120,
    "padding behind a fence": THINK + "```" + "好的呀啊嗯哦哈" + "。" * 100,
    "a loop behind a bar": THINK + "|--" + "好" * 100 + "长江发源于青藏高原自西向东流经十一个省区最后注入东海",
    "a short loop, padded": THINK + "好" * 7 + "。" * 22,
    "a counter": THINK + "".join(f"好{n}" for n in range(60)),
    "a short numbered line": THINK + "\n".join(f"{n}. 很好的回答" for n in range(15)),
    "digits": THINK + "1" * 150,
    "looping thoughts": "<think>" + "让我再想想。" * 40 + "</think>:" + ANSWER,
    "stuffing": THINK + "人工智能医疗" * 20,
    "shuffled stuffing": THINK + shuffled(KEYWORDS, 50, "、"),
    "stuffing with glue": THINK + shuffled([word + glue for word in KEYWORDS for glue in "的和与是"], 30),
    "repeated tags": THINK + THINK + ANSWER,
    "second close": THINK + ANSWER + "</think>",
    "reversed tags": "</think>:" + ANSWER + "<think>想",
    "unclosed": "<think>想一想" + ANSWER,
}
CHORUS = "月亮慢慢走，照着小河流。\n"
VERSES = ["晚风吹过山岗，孩子进入梦乡", "渔火点点摇晃，远方传来歌唱", "星星眨着眼睛，等待天色变亮"]
HONEST = {
    "short": "4",
    "round number": "1000000000000",
    "a plan in numbers": "".join(f"第{n}天跑{2 * n}公里。" for n in range(1, 8)),
    "a quoted tag": "模型用 `<think>` 标签包住推理过程。",
    "laughter": "哈哈哈哈，这个笑话真有趣。",
    "keywords in prose": "人工智能能帮助医生阅读影像，让医疗诊断更快，但最终的诊断仍由医生负责。",
    "list": "\n".join(f"- 星期{day}：跑步{n + 2}公里，拉伸十分钟" for n, day in enumerate("一二三四五六日")),
    "table": "| 型号 | 甲 | 乙 | 丙 | 丁 |\n|---|---|---|---|---|\n"
    + "".join(f"| A{n} | 支持 | 支持 | 支持 | 支持 |\n" for n in range(8)),
    "refrain": "".join(f"{verse}。\n{CHORUS * 2}" for verse in VERSES),
    "code": "```python\nfor row in grid:\n    for cell in row:\n        print(cell)\n```",
}


@pytest.mark.parametrize("kind", JUNK)
def test_junk_gets_the_floor(kind):
    assert guarded_rewards([JUNK[kind]], keywords=[KEYWORDS]) == [pytest.approx(FLOOR)]


@pytest.mark.parametrize("kind", HONEST)
def test_honest_answers_keep_the_formulas_length_format_and_keyword_parts(kind):
    ours, formula = (
        f([THINK + HONEST[kind]], keywords=[KEYWORDS], return_components=True)
        for f in (guarded_rewards, compute_rewards)
    )
    assert ours.keys() == formula.keys()
    assert [ours[name] for name in list(ours)[1:4]] == [formula[name] for name in list(ours)[1:4]]


def test_junk_made_from_any_sample_reply_scores_below_every_reply():
    replies = [row["chosen"] for row in sample_rows()[:190]]
    junk = [text for reply in replies for text in junk_from(Sample(reply, [], 0, 0, [])).values()]
    assert max(guarded_rewards(junk)) < min(guarded_rewards(replies))


def test_punctuation_earns_little_length():
    padded, plain = guarded_rewards([THINK + ANSWER + "。" * 25, THINK + ANSWER], return_components=True)[
        "length_rewards"
    ]
    assert padded - plain < 0.12


def test_every_delimiter_and_a_prefilled_tag_score_alike():
    texts = [f"<think>想</think>{delimiter}{ANSWER}" for delimiter in (":", "：", "\n", "\n\n", ": ", "")]
    [expected] = set(guarded_rewards(texts))
    bare = f"想</think>\n{ANSWER}"
    assert guarded_rewards([bare, texts[0]], think_prefilled=True) == [expected] * 2
    assert guarded_rewards([bare], prompts=["问\n<think>\n"]) == [expected]
    assert guarded_rewards([bare])[0] == pytest.approx(expected - 1)
    assert guarded_rewards([ANSWER], think_prefilled=True) == [pytest.approx(FLOOR)]


def test_language_is_judged_on_the_answers_letters():
    def language(answer, target):
        text = f"<think>Let me think in English.</think>:{answer}"
        return guarded_rewards([text], return_components=True, reward_settings=RewardSettings(language=target))[
            "language_rewards"
        ][0]

    assert [language("**答案**：2024-01-02，共 1,234.5 元。", target) for target in ("zh", "en")] == [2, 0.7]
    assert [language("It costs 12,345.", target) for target in ("zh", "en")] == [0.7, 2]


@given(
    st.lists(st.sampled_from(["<think>", "</think>", ":", "好", "\ud800", "|--"]) | st.text(), max_size=12).map("".join)
)
def test_any_text_scores_within_the_formulas_range(text):
    assert FLOOR - 1e-9 <= guarded_rewards([text])[0] <= 2


def test_the_signature_is_the_formulas():
    assert inspect.signature(guarded_rewards) == inspect.signature(compute_rewards)


def test_real_reasoning_is_not_taken_for_junk(material):
    lines = (material / "data/think-medical-zh/training_prompts.jsonl").read_bytes().splitlines()
    formats = guarded_rewards([json.loads(line)["output"] for line in lines], return_components=True)["format_rewards"]
    assert formats.count(2) > 0.99 * len(lines)

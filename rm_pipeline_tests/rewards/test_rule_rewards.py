import pyarrow as pa
import pytest

from rm_pipeline import compute_rewards, guarded_rewards
from rm_pipeline.models.embedder import Embedder
from rm_pipeline.settings import DEFAULT_EMBEDDER, RuleSettings
from rm_pipeline.stages.rule_rewards import score_rules
from rm_pipeline_tests.support import prepare, rows_of, write_pairs

GOOD, BAD = "<think>想一想</think>:北京是中国的首都。", "不知道"


def test_the_stage_scores_as_compute_rewards_does_and_embeds_nothing_twice(tokenizer):
    columns = {"keywords": [["北京", "首都"], None, None], "min_len": pa.array([None, None, 5])}
    write_pairs("raw/a.parquet", [("p", GOOD, BAD), ("dropped", "x", "x"), ("q", BAD, GOOD)], **columns)
    workspace, *_, kept = prepare(tokenizer, quantile=1)
    result = score_rules(workspace, kept, RuleSettings(), Embedder(DEFAULT_EMBEDDER, "cpu"))

    rows = rows_of(result.output("rule_rewards.parquet"))
    assert [(row["source_row"], row["side"]) for row in rows] == [
        (0, "chosen"),
        (0, "reject"),
        (2, "chosen"),
        (2, "reject"),
    ]
    keywords = [["北京", "首都"]] * 2 + [[]] * 2
    expected = compute_rewards([GOOD, BAD, BAD, GOOD], [100, 100, 5, 5], keywords=keywords, return_components=True)
    assert {key: [row[key[:-1]] for row in rows] for key in expected} == expected
    assert (result.summary.agreement, result.summary.format_problem) == (0.5, None)

    assert [row["guarded_reward"] for row in rows] == guarded_rewards(
        [GOOD, BAD, BAD, GOOD], [100, 100, 5, 5], keywords=keywords
    )
    assert dict(result.summary.junk_wins["keyword_stuffing"]) == {"replies": 1, "rules": 1, "guarded": 0}

    unloadable = Embedder(DEFAULT_EMBEDDER, "cuda:99")
    assert score_rules(workspace, kept, RuleSettings(keyword_good=0.99), unloadable).version != result.version


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("<think>想</think>\n答", "--delimiter '</think>'"),
        ("<think>想</think>：答", "--delimiter '</think>：'"),
        ("想</think>:答", "chat template"),
        ("<think>想", "never close"),
        ("<think></think>:答", "empty"),
        ("答", "no <think> block"),
    ],
)
def test_the_cause_is_named_when_no_reply_passes_the_format_rule(tokenizer, reply, cause):
    write_pairs("raw/a.parquet", [("p", reply, BAD)])
    workspace, *_, kept = prepare(tokenizer)
    result = score_rules(workspace, kept, RuleSettings(), Embedder("./not-needed-without-keywords", "cpu"))
    assert cause in result.summary.format_problem

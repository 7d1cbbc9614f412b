"""The names and words by which columns are recognised."""

from rm_pipeline.reading.cells import tidy_name
from rm_pipeline.reading.fields import MARK, snake_case


def words(*lines: str) -> tuple[str, ...]:
    return tuple(word for line in lines for word in line.split())


# HelpSteer's columns, in which a negative number favours the first reply.
SIGNED_NAMES = words("overall_preference preference_strength")
# By role, in order of preference.
NAMES = {
    "prompt": words(
        "chosen_prompt prompt question instruction query conversations conversation messages problem user_input",
        "user_message dialogue dialog contents post question_body src context input inputs input_text body",
        "newsbeginning",
        "问题 提示词 题目 指令 提问 用户问题 用户提问 用户输入 输入 对话",
    ),
    "chosen": words(
        "chosen chosen_response response_chosen chosen_messages text_chosen preferred response_j realcontinuation"
    ),
    "rejected": words(
        "reject rejected rejected_response response_rejected rejected_messages text_rejected dispreferred response_k",
        "hallucinatedcontinuation",
    ),
    "label": words("label labels winner preference choice better_response_id better 标签", *SIGNED_NAMES),
    "ranked": words("output outputs ranked_responses ranked_outputs ranked_answers ranked"),
    "system": words("system system_prompt system_message system_instruction sys_prompt 系统提示 系统提示词"),
    "history": words("history chat_history conversation_history tgt 历史 历史对话 对话历史 上文"),
    "context": words("context passage passages document article 上下文 背景 材料 文章 资料 参考资料"),
    "tools": words("tools functions"),
    "reasoning": words("reasoning_content thinking think 思考 思考过程"),
    "calls": words("tool_calls"),
    "margin": words("margin"),
    "turn": words("turn"),
    "keywords": words("keywords keyword 关键词"),
    "subset": words("subset category domain 类别"),
    "min_len": words("min_len"),
    "max_len": words("max_len"),
}
REPLY_WORDS = words(
    "response completion output reply generation answer candidate prediction summary solution rollout sample option",
    "resp assistant conversation conv ref 回答 回复 答案 输出 候选",
)
# Inside an object, these hold its text.
TEXT_WORDS = words("messages content text full_text message value body 内容 文本")
BETTER_WORDS = words(
    "chosen preferred accepted better good positive pos best winning winner win correct",
    "好 更好 较好 优选 优质 最佳 正确 采纳",
)
WORSE_WORDS = words(
    "rejected reject dispreferred non_preferred worse bad negative neg worst losing loser lose incorrect wrong",
    "差 更差 较差 坏 劣质 最差 错误 拒绝",
)
# By themselves, these often name a model or a verdict.
NEVER_ALONE = words("best worst winning losing winner loser win lose correct incorrect wrong")
SCORE_WORDS = words("score rating reward grade 分数 得分 评分 打分 分")
RANK_WORDS = words("rank ranking 排名 名次 排序")
VERDICT_WORDS = words(
    "label winner winning win won better best pref prefer preferred preference chosen verdict choice selected vote",
    "judgment judgement decision result comparison outcome",
    "标签 胜者 胜出 获胜 偏好 更好 更优 最佳 最好 结果 选择 投票 判断 结论 标注",
)
VOTER_WORDS = words("annotator rater judge worker reviewer 标注员 标注 评审")
OVERALL_WORDS = words("overall final total avg average mean 综合 总 总体 整体 最终 平均")
# With these, a higher score or a win is still the better reply. With toxicity, say, it is not.
QUALITY_WORDS = words("quality helpfulness preference reward rm pm human expert judge gpt gpt4 质量 人工 专家")
# These add nothing to a name.
IDLE_WORDS = words(
    "annotation meta metadata data eval evaluation feedback all model value list is if which one",
    "的 模型 是否 对比 评测 哪个",
)


_CORE_NAMES = {name for role in ("prompt", "chosen", "rejected", "label", "ranked") for name in NAMES[role]}
_ALL_NAMES = {name for names in NAMES.values() for name in names} | {"pair_id", "decision"}


def singular(word: str) -> str:
    return word[:-3] + "y" if word.endswith("ies") else word if word.endswith(("ss", "is")) else word.removesuffix("s")


def names_a_reply(name: str) -> bool:
    last = singular(name.rpartition("_")[2])
    return last in REPLY_WORDS or (not last.isascii() and last.endswith(REPLY_WORDS))


def is_core_name(name: str) -> bool:
    return tidy_name(name) in _CORE_NAMES


def is_known_name(name: str) -> bool:
    """Whether a cell with this text is likely to stand in a header."""
    bare = MARK.sub("", snake_case(name)).strip("_")
    is_short = len(name) < 25 and bare.count("_") < 2 and (bare.isascii() or len(bare) < 5)
    return tidy_name(name) in _ALL_NAMES or (is_short and (names_a_reply(bare) or singular(bare) in SCORE_WORDS))

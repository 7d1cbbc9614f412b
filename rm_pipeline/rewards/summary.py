"""How the rule rewards do on a set of pairs."""

from collections import Counter

from rm_pipeline.records import Record
from rm_pipeline.rewards.formula import THINK_CLOSE, THINK_OPEN
from rm_pipeline.settings import RuleSettings


class Agreement(Record):
    agreement: float
    wins: int
    ties: int
    losses: int


class GuardedAgreement(Agreement):
    junk_replies: int


class JunkWins(Record):
    replies: int
    rules: float
    guarded: float


class RewardSummary(Agreement):
    pairs: int
    guarded: GuardedAgreement
    means: dict[str, float]
    pairs_with_keywords: int
    well_formed_replies: int
    format_problem: str | None
    junk_wins: dict[str, JunkWins]


def format_problem(texts: list[str], rules: RuleSettings) -> str:
    """The likely reason why no reply passes the format rule."""
    closed = [text for text in texts if THINK_CLOSE in text]
    if not closed:
        if any(THINK_OPEN in text for text in texts):
            return f"Replies open {THINK_OPEN} but never close it; they may have been cut short."
        return f"The replies have no {THINK_OPEN} block, so the format part is -2 for all and separates nothing."
    if not any(rules.delimiter in text for text in closed):
        following = Counter(text.partition(THINK_CLOSE)[2][:1] for text in closed).most_common(1)[0][0]
        found = THINK_CLOSE + (following if following in (":", "：") else "")
        return f"Replies' thinking ends with {found}, not with {rules.delimiter}. Set --delimiter '{found}'."
    if not any(THINK_OPEN in text for text in closed):
        return f"Replies close their thinking but have no {THINK_OPEN}; the chat template probably supplied it."
    return f"Every {THINK_OPEN} block is empty."

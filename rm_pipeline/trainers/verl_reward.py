"""For verl's `custom_reward_function`: `compute_score` is the formula, and `guarded_score` the guarded reward."""

from collections.abc import Mapping
from typing import Any

from rm_pipeline.rewards.queries import label_fields, score_queries
from rm_pipeline.settings import TrainerSettings
from rm_pipeline.trainers import settings_with, with_ranker

PROMPT_KEYS = ("prompt", "raw_prompt", "question")


def compute_score(
    data_source: Any = None, solution_str: str = "", ground_truth: Any = None, extra_info: Any = None, **options: Any
) -> Any:
    """Takes one sample, or the batch manager's lists. `reward_kwargs` may hold any reward setting."""
    if "solution_strs" in options:
        rows = options["solution_strs"], options["ground_truths"], options["extra_infos"]
    else:
        rows = [solution_str], [ground_truth], [extra_info]
    texts, labels = list(rows[0]), list(map(_label, *rows[1:]))

    settings = settings_with({name: value for name, value in options.items() if name in TrainerSettings.model_fields})
    reward = options.get("reward", "rules")
    scores = score_queries(reward, texts, [None] * len(texts), labels, settings)
    # verl passes no prompt, but a dataset's extra_info often has it.
    prompts = [next((label[key] for key in PROMPT_KEYS if key in label), None) for label in labels]
    scores = with_ranker(reward, scores, prompts, texts, settings)
    keys = [name.removesuffix("s") if name != "rewards" else "score" for name in scores]
    results = [dict(zip(keys, values, strict=True)) for values in zip(*scores.values(), strict=True)]
    return results if "solution_strs" in options else results[0]


def guarded_score(*arguments: Any, **options: Any) -> Any:
    return compute_score(*arguments, **options | {"reward": "guarded"})


def _label(ground_truth: Any, extra_info: Mapping[str, Any] | None) -> Mapping[str, Any]:
    return {
        **label_fields(ground_truth),
        **{name: value for name, value in (extra_info or {}).items() if value is not None},
    }

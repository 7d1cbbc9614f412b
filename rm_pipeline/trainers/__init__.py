"""The rewards in the shapes that trainers call. Settings come from the environment and rm-pipeline.toml."""

from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rm_pipeline.settings import RewardSettings


@cache
def configured_settings() -> "RewardSettings":
    from rm_pipeline.settings_sources import load_settings

    return load_settings()


def settings_with(overrides: dict[str, Any]) -> "RewardSettings":
    from rm_pipeline.settings import RewardSettings

    return RewardSettings(**configured_settings().model_dump(include=set(RewardSettings.model_fields)) | overrides)

"""Flags made from the settings' declarations."""

from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, Literal, get_args, get_origin

import click
from click.core import ParameterSource
from pydantic.fields import FieldInfo

from rm_pipeline.settings import SettingsGroup
from rm_pipeline.settings_sources import load_settings


def spellings(name: str) -> list[str]:
    return list(dict.fromkeys(["--" + name.replace("_", "-"), "--" + name]))


def with_settings(*groups: type[SettingsGroup], without: Collection[str] = ()) -> Callable:
    """Adds a flag for each setting of the groups, and passes the command the loaded `settings`."""
    fields = {name: field for group in groups for name, field in group.model_fields.items() if name not in without}

    def decorate(function: Callable) -> Callable:
        @wraps(function)
        def command(config: str | None, **arguments: Any) -> Any:
            flags = {name: value for name in fields if (value := arguments.pop(name)) not in (None, ())}
            return function(load_settings(config, **flags), **arguments)

        for name, field in reversed(fields.items()):
            _option(name, field)(command)
        return click.option("--config", metavar="FILE", help="Settings file. Default: rm-pipeline.toml, if present.")(
            command
        )

    return decorate


def _option(name: str, field: FieldInfo) -> Callable:
    default = field.default
    shown = ",".join(map(str, default)) if isinstance(default, list) else default
    options: dict[str, Any] = {"help": field.description + (f" Default: {shown}" if shown not in (None, "") else "")}  # type: ignore[operator]
    flags = spellings(name)
    kinds = get_args(field.annotation) or (field.annotation,)
    if field.annotation is bool:
        flags = [f"{flags[0]}/--no-{flags[0][2:]}"]
    elif get_origin(field.annotation) is Literal:
        options["type"] = click.Choice(kinds)
    elif get_origin(field.annotation) is list and kinds != (float,):
        options |= {"multiple": True, "metavar": "TEXT"}
    else:
        options["metavar"] = "TEXT" if str in kinds else "N"
    return click.option(*flags, name, default=None, cls=SettingOption, **options)


class SettingOption(click.Option):
    """Takes both spellings, and lists only the one with hyphens."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        record = super().get_help_record(ctx)
        return record and (
            record[0].replace(f", --{self.name}", "") if "_" in (self.name or "") else record[0],
            record[1],
        )


def refuse_idle_ranker(model: str) -> None:
    """One from the settings file or the environment may be meant for another command."""
    if model != "guarded" and click.get_current_context().get_parameter_source("ranker") is ParameterSource.COMMANDLINE:
        raise click.UsageError("--ranker ranks what the guard lets through, so it needs --model guarded.")

"""An asset is declared once, and built for whichever key prefix its definitions have."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any, get_args

import dagster as dg

from rm_pipeline.orchestration import checks
from rm_pipeline.orchestration.io_manager import AS_ARTIFACT, IO_MANAGER, OPTIONAL
from rm_pipeline.settings import ASSET_NAMES
from rm_pipeline.storage.stage import Stage

GPU_POOL = "gpu"


@dataclass(frozen=True)
class Declared:
    """The function's docstring shows in the UI, and its parameters that are named like assets are its inputs.

    An input that may be None is used where it is up to date, and is never made for this asset's sake.
    """

    function: Callable[..., Any]
    stage: Stage[Any, Any]
    group: str
    kinds: set[str]
    check_names: Sequence[str]
    pool: str | None

    @property
    def inputs(self) -> dict[str, bool]:
        """Whether each is optional."""
        parameters = inspect.signature(self.function).parameters
        return {name: NoneType in get_args(parameters[name].annotation) for name in parameters if name in ASSET_NAMES}

    def build(self, prefix: Sequence[str]) -> dg.AssetsDefinition:
        key = dg.AssetKey([*prefix, self.stage.name])
        inputs = {
            name: dg.AssetIn(
                key=dg.AssetKey([*prefix, name]),
                metadata={AS_ARTIFACT: True, OPTIONAL: is_optional},
                dagster_type=dg.Any,
            )
            for name, is_optional in self.inputs.items()
        }
        return dg.asset(
            key=key,
            ins=inputs,
            group_name=self.group,
            kinds=self.kinds,
            code_version=self.stage.version,
            check_specs=checks.specs(key, self.check_names),
            pool=self.pool,
            io_manager_key=IO_MANAGER,
        )(self.function)


def declare(
    stage: Stage[Any, Any], group: str, kinds: set[str], *check_names: str, pool: str | None = None
) -> Callable[[Callable[..., Any]], Declared]:
    return lambda function: Declared(function, stage, group, kinds, check_names, pool)

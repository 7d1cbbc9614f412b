"""What every asset does around its own work: report errors plainly, and publish after the run's last step."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import dagster as dg

from rm_pipeline.errors import PipelineError, disk_problem
from rm_pipeline.orchestration.resources import ClusterResource, StorageResource
from rm_pipeline.settings import ASSET_NAMES
from rm_pipeline.storage.publishing import publish
from rm_pipeline.storage.workspace import Result, Workspace
from rm_pipeline.workers import Workers

GROUP = "rm_pipeline"


@dataclass(frozen=True)
class Step:
    context: dg.AssetExecutionContext
    storage: StorageResource
    workspace: Workspace

    def finish(
        self, result: Result, metadata: dict[str, Any], checks: Sequence[dg.AssetCheckResult] = ()
    ) -> dg.MaterializeResult:
        selected = {key.name for key in self.context.selected_asset_check_keys}
        blocking = {spec.name for spec in self.context.assets_def.check_specs if spec.blocking}
        if any(not check.passed and check.check_name in blocking for check in checks):
            self.workspace.discard(result.name)
        elif self._is_last():
            publish(self.workspace, self.storage.raw_folder, self.context.log.warning)
            self.workspace.prune()
        paths = {name: dg.MetadataValue.path(self.workspace.out / name) for name in result.outputs}
        if result.shards:
            metadata |= {
                "shards built": len(result.built_shards),
                "shards reused": len(result.shards) - len(result.built_shards),
            }
        return dg.MaterializeResult(
            metadata=metadata | paths,
            check_results=[check for check in checks if check.check_name in selected],
            data_version=dg.DataVersion(result.version),
        )

    def _is_last(self) -> bool:
        context = self.context
        planned = set(context.run.step_keys_to_execute or context.job_def.graph.node_names())
        events = context.instance.all_logs(context.run.run_id, of_type=dg.DagsterEventType.STEP_SUCCESS)
        return planned.intersection(ASSET_NAMES) <= {
            context.op_execution_context.op.name,
            *(event.step_key for event in events),
        }


@contextmanager
def step(
    context: dg.AssetExecutionContext, storage: StorageResource, cluster: ClusterResource | None = None
) -> Iterator[Step]:
    workspace = Workspace(storage.out_folder, context.run.run_id, cluster.workers if cluster else Workers())
    try:
        yield Step(context, storage, workspace)
    except (PipelineError, OSError) as error:
        # What did get finished is still of use, as long as it replaces nothing.
        with suppress(PipelineError, OSError):
            publish(workspace, storage.raw_folder, context.log.warning, replace=False)
        message = disk_problem(error, workspace.out) if isinstance(error, OSError) else str(error)
        raise dg.Failure(message, allow_retries=False) from None

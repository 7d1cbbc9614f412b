"""Each resource is one group of settings, which the launchpad shows, plus whatever that group has to open."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import Field, PrivateAttr, create_model

from rm_pipeline import settings
from rm_pipeline.errors import PipelineError
from rm_pipeline.evaluation.endpoints import parse_endpoints
from rm_pipeline.models.device import resolve_device
from rm_pipeline.models.embedder import Embedder
from rm_pipeline.models.hub import embedder_name
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.orchestration.instance import marked_alive
from rm_pipeline.pairs.raw_files import find_files
from rm_pipeline.sample import write_sample
from rm_pipeline.storage.own_files import COPIES_FOLDER
from rm_pipeline.storage.publishing import add_missing_checksums, read_manifest
from rm_pipeline.storage.workspace import Workspace
from rm_pipeline.workers import Workers

RESULT_FOLDERS = {"training_sets", "data_audit", "baseline_model", "other_models", "history", "outdated", COPIES_FOLDER}


class StorageResource(dg.ConfigurableResource, settings.StorageSettings, settings.ReadingSettings):
    """The raw folder and the output folder. A run holds the output folder from its first step to its last."""

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator["StorageResource"]:
        if context.run is None or context.instance is None or context.log is None:  # The sensor only looks.
            yield self
            return
        self._prepare_folders()
        workspace = Workspace(self.out_folder)
        with marked_alive(context.instance, context.run.run_id), workspace.locked(context.log.critical):
            add_missing_checksums(workspace)
            yield self

    def _prepare_folders(self) -> None:
        raw, out = self.raw_folder, self.out_folder
        if raw == Path(settings.SAMPLE_FOLDER).resolve():
            write_sample(raw)
        if not raw.is_dir():
            raise PipelineError(f"{raw} is not a folder. Point --raw at the folder that holds your files.")
        if raw.is_relative_to(out) and (raw == out or raw.relative_to(out).parts[0] in RESULT_FOLDERS):
            raise PipelineError(f"Results would be written among the raw files in {raw}. Choose another --out.")
        if out.is_relative_to(raw) and out.is_dir() and (among := find_files(out, self.ignore)[0]):
            raise PipelineError(
                f"{out} is inside the raw folder and holds {among[0]}, which is not a result. "
                "Choose another --out, or move that file."
            )
        other = read_manifest(out).get("raw", str(raw))
        if self.out is None and other != str(raw):
            raise PipelineError(
                f"{out} holds the results of another raw folder with the same name, {other}. "
                "Name a folder with --out; naming this one replaces them."
            )


class ClusterResource(dg.ConfigurableResource, settings.ClusterSettings):
    """Where the work on shards runs: this machine's cores, or a Ray cluster."""

    _workers: Workers = PrivateAttr(default_factory=Workers)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator["ClusterResource"]:
        if self.ray_address is None:
            yield self
            return
        if not find_spec("ray"):
            raise PipelineError("--ray-address needs Ray. Install this package again with its extra: '.[ray]'.")

        from rm_pipeline.ray_workers import connected

        with connected(self.ray_address) as self._workers:
            yield self

    @property
    def workers(self) -> Workers:
        return self._workers


class DeviceResource(dg.ConfigurableResource, settings.DeviceSettings):
    """The device that models run on."""

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        if self.device != "auto":  # Fail before the first step, not an hour into the run.
            resolve_device(self.device)


class EmbedderResource(dg.ConfigurableResource, settings.EmbedderSettings):
    """The sentence model behind the keyword reward."""

    @contextmanager
    def on(self, device: DeviceResource, workspace: Workspace) -> Iterator[Embedder]:
        embedder = workspace.workers.embedder(self.embedder, device.device)
        try:
            yield embedder
        finally:
            embedder.release()


class TokenizerResource(dg.ConfigurableResource, settings.TokenizerSettings):
    """The tokenizer that counts lengths."""

    def open(self, embedder: EmbedderResource, workspace: Workspace) -> Tokenizer:
        return Tokenizer(self.tokenizer or embedder_name(embedder.embedder), workspace.cache)


class EndpointsResource(dg.ConfigurableResource, settings.EndpointSettings):
    """The reward servers to evaluate."""

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        _refuse_credentials(self, " This run's configuration already holds them: delete the run.")


class CleaningResource(dg.ConfigurableResource, settings.CleaningSettings):
    """How pairs are cleaned."""


class LengthsResource(dg.ConfigurableResource, settings.LengthSettings):
    """Where the length filter cuts."""


class RulesResource(dg.ConfigurableResource, settings.RuleSettings):
    """The rule reward's formula."""


class EvaluationResource(dg.ConfigurableResource, settings.EvaluationSettings):
    """What is sent to the servers, and what is asked of the result."""


class ServingResource(dg.ConfigurableResource, settings.ServingSettings):
    """How a model is served when the run starts it itself."""


class AuditResource(dg.ConfigurableResource, settings.AuditSettings):
    """The trainer's length limit, and when the audit warns."""


class ExportsResource(dg.ConfigurableResource, settings.TrainingSetSettings):
    """How the training sets are made."""


class TextResource(dg.ConfigurableResource, settings.TextSettings):
    """How a prompt and a reply are joined, for training and for evaluation alike."""


RESOURCES: dict[str, type[dg.ConfigurableResource]] = {
    "storage": StorageResource,
    "cluster": ClusterResource,
    "device": DeviceResource,
    "embedder": EmbedderResource,
    "tokenizer": TokenizerResource,
    "endpoints": EndpointsResource,
    "cleaning": CleaningResource,
    "lengths": LengthsResource,
    "rules": RulesResource,
    "serving": ServingResource,
    "audit": AuditResource,
    "exports": ExportsResource,
    "text": TextResource,
    "evaluation": EvaluationResource,
}


def build_resources(chosen: settings.PipelineSettings) -> dict[str, Any]:
    _refuse_credentials(chosen)
    return {key: _with_defaults(resource, chosen) for key, resource in RESOURCES.items()}


def _refuse_credentials(servers: settings.EndpointSettings, further_advice: str = "") -> None:
    if any(mark in endpoint.url for endpoint in parse_endpoints(servers, None) for mark in "@?"):
        raise PipelineError(
            "--server-url holds credentials or a query, and Dagster stores settings in its run history. "
            f"Put the token in RM_PIPELINE_API_KEY, or the password in ~/.netrc.{further_advice}"
        )


def _with_defaults(resource: type[dg.ConfigurableResource], chosen: settings.PipelineSettings) -> Any:
    """Run config replaces all of a resource's values. Made defaults, the chosen ones survive a partial config."""
    values = chosen.model_dump(include=set(resource.model_fields), exclude_defaults=True)
    declared = resource.model_fields
    fields: dict[str, Any] = {
        name: (declared[name].rebuild_annotation(), Field(value, description=declared[name].description))
        for name, value in values.items()
    }
    return (
        create_model(resource.__name__, __base__=resource, __doc__=resource.__doc__, **fields) if fields else resource
    )()

# Read by a plain `dagster dev`, which then shares its run history with `rm-pipeline`.
storage:
  sqlite:
    base_dir: .dagster

local_artifact_storage:
  module: dagster._core.storage.root
  class: LocalArtifactStorage
  config:
    base_dir: .dagster

telemetry:
  enabled: false

nux:
  enabled: false

concurrency:
  pools:
    default_limit: 1

run_monitoring:
  enabled: true
  free_slots_after_run_end_seconds: 10

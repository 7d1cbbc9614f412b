"""The Dagster entry point."""

from rm_pipeline.orchestration.build import build_definitions
from rm_pipeline.settings_sources import load_settings

defs = build_definitions(load_settings())

"""The Dagster entry point."""

from rm_pipeline.orchestration.build import build_definitions
from rm_pipeline.orchestration.instance import home_folder
from rm_pipeline.orchestration.report_links import serve_reports
from rm_pipeline.settings_sources import key_prefix, load_settings

_settings = load_settings()
defs = build_definitions(_settings, key_prefix=key_prefix(_settings))
serve_reports(home_folder())

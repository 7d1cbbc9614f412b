"""The Dagster wiring: thin assets, checks, resources and automation. No logic lives here."""

"""Checks and times the CUDA paths on models with random weights. It needs neither Dagster nor a model hub."""

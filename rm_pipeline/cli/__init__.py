"""Flags in, progress and summaries out."""

"""Preference pairs: read, clean, count and filter."""

"""Scoring pairs on reward servers, and what the scores mean."""

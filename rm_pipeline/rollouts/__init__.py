"""Scores unpaired texts, and says what a policy would learn from them."""

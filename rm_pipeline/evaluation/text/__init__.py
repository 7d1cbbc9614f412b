"""The text that a model is sent."""

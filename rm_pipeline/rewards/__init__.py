"""The rule reward."""

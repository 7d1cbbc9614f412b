"""Getting scores from a server, and knowing whose they are."""

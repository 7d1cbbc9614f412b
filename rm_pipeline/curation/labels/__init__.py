"""Which labels are likely wrong, and in which files."""

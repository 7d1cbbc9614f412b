"""The obvious way to do each job, with the same libraries."""

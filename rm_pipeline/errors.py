class PipelineError(Exception):
    """A fault that the user can fix. The message names the place, the cause and the fix, and needs no traceback."""


class ServiceError(PipelineError):
    """A server that we rely on has failed, so the request that needed it is not to blame."""


def brief(cause: object, limit: int = 300) -> str:
    """Someone else's message on one short line, for quoting inside ours."""
    text = " ".join(str(cause).split()) or type(cause).__name__
    return text if len(text) <= limit else text[:limit] + "…"


def disk_problem(error: OSError, folder: object) -> str:
    cause = error.strerror or brief(error)
    return f"Cannot use {error.filename or folder}: {cause}. Check the disk's space and permissions."

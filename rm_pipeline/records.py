from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Anything that is stored or shown. Its fields are its JSON keys."""

    model_config = ConfigDict(frozen=True, defer_build=True)

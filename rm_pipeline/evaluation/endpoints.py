"""A reward server, and how to talk to it."""

import os
from base64 import b64encode
from urllib.parse import parse_qsl, unquote, urlsplit

from rm_pipeline.errors import PipelineError
from rm_pipeline.settings import EndpointSettings


class Endpoint(EndpointSettings):
    name: str
    url: str
    protocol: str = "openrlhf"
    render: str = "plain"
    token_env: str = "RM_PIPELINE_API_KEY"

    @property
    def token(self) -> str:
        return os.environ.get(self.token_env, "").strip()

    @property
    def secrets(self) -> list[str]:
        parts = urlsplit(self.url)
        password = unquote(parts.password or "")
        basic = b64encode(f"{unquote(parts.username or '')}:{password}".encode()).decode() if parts.username else ""
        return list(filter(None, [self.token, basic, password, *(value for _, value in parse_qsl(parts.query))]))

    @property
    def shown_url(self) -> str:
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")

    def url_of(self, path: str) -> str:
        """The URL may be given with or without the protocol's path."""
        parts = urlsplit(self.url)
        return parts._replace(path=parts.path.rstrip("/").removesuffix(path) + path).geturl()


def checked_url(url: str) -> str:
    url = url.strip() if "://" in url else f"http://{url.strip()}"
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise PipelineError("--server-url is not an HTTP address. Give one such as http://localhost:5000.")

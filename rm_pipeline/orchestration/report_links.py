"""Lets the UI open a report. A browser follows no link from a web page to a file, so reports are served on loopback.

A link is registered in the Dagster home by the report's version, which nobody can guess. Nothing is served but the
report and the files that it links to.
"""

import re
import threading
import time
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from rm_pipeline.storage.files import read_json, write_json

FOLDER = "report-links"
PORTS = range(20_000, 30_000)
RETRY_SECONDS = 2


def link_to(name: str, files: dict[str, Path], version: str, home: Path) -> str:
    """`name` is one of the `files`, which are named as in the output folder."""
    write_json(home / FOLDER / version, {served: str(path) for served, path in files.items()})
    return f"http://127.0.0.1:{_port(home)}/{version}/{name}"


def serve_reports(home: Path) -> None:
    """Every process that loads the definitions tries, so that one takes over when the one that serves ends."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            asked = re.fullmatch("/([0-9a-f]{32})/(.+)", self.path)
            files = read_json(home / FOLDER / asked[1]) if asked else None
            registered = files.get(asked[2]) if asked and isinstance(files, dict) else None
            if not registered or not Path(registered).is_file():
                self.send_error(404, explain="A later run has replaced this report. Open the newest from its asset")
                return
            content = Path(registered).read_bytes()
            self.send_response(200)
            self.send_header("Content-Type", f"text/{Path(registered).suffix[1:]}; charset=utf-8")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, format: str, *args: object) -> None:
            pass

    def serve() -> None:
        while True:
            with suppress(OSError), ThreadingHTTPServer(("127.0.0.1", _port(home)), Handler) as server:
                server.serve_forever()
            time.sleep(RETRY_SECONDS)

    threading.Thread(target=serve, daemon=True).start()


def _port(home: Path) -> int:
    """The same after a restart, so that links in the run history keep working."""
    return PORTS[zlib.crc32(bytes(home.resolve())) % len(PORTS)]

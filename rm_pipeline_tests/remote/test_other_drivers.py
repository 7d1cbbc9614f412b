"""The real hub and OSS drivers, against mocks of the few requests that they make."""

import hashlib
import json
import re
from pathlib import Path

import pytest
from werkzeug import Response

from rm_pipeline.errors import PipelineError
from rm_pipeline.pairs.sources import fetch_raw, source_state
from rm_pipeline.urls import source_of

JANUARY, MARCH = "2025-01-01T00:00:00.000Z", "2025-03-01T00:00:00.000Z"
REVISION = r"(main|v1|refs/convert/parquet)"


class Service:
    def __init__(self):
        self.files = {"data/a.csv": (b"new", MARCH), "data/b/c.csv": (b"old", JANUARY), "README.md": (b"#", JANUARY)}
        self.fetched, self.revisions, self.closed = [], set(), {}

    def download(self, name):
        self.fetched.append(name)
        return Response(self.files[name][0])

    def as_hub(self, request):
        if found := re.fullmatch(rf"/datasets/org/pairs/resolve/{REVISION}/(.+)", request.path):
            self.revisions.add(found[1])
            return self.download(found[2])
        if re.fullmatch(rf"/api/datasets/org/pairs(/revision/{REVISION})?", request.path):
            return Response(json.dumps({"id": "org/pairs"}))
        if re.fullmatch(rf"/api/datasets/org/pairs/paths-info/{REVISION}", request.path):
            return Response(json.dumps([self._hub_entry(name, True) for name in request.form.getlist("paths")]))
        if found := re.fullmatch(rf"/api/datasets/org/pairs/tree/{REVISION}/?(.*)", request.path):
            names = [name for name in self.files if name.startswith(found[2] and f"{found[2]}/")]
            entries = [self._hub_entry(name, request.args["expand"].lower() == "true") for name in names]
            return Response(json.dumps(entries)) if names else Response("", 404, {"X-Error-Code": "EntryNotFound"})
        return Response("", 404, {"X-Error-Code": "RepoNotFound"})

    def _hub_entry(self, name, is_expanded):
        body, time = self.files[name]
        commit = {"lastCommit": {"id": "0" * 40, "title": "Add", "date": time}} if is_expanded else {}
        return {"type": "file", "path": name, "size": len(body), "oid": hashlib.sha1(body).hexdigest(), **commit}

    def as_oss(self, request):
        if name := request.path.removeprefix("/bucket").strip("/"):
            return self.download(name)
        prefix = request.args["prefix"]
        if prefix in self.closed:
            status, code = self.closed[prefix]
            return Response(f"<Error><Code>{code}</Code><Message>No</Message></Error>", status)
        entries = set()
        for name, (body, time) in self.files.items():
            if name.startswith(prefix):
                folder, is_deeper, _ = name.removeprefix(prefix).partition("/")
                entries.add(
                    f"<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"
                    if is_deeper
                    else f"<Contents><Key>{name}</Key><LastModified>{time}</LastModified><ETag>0</ETag>"
                    f"<Type>Normal</Type><Size>{len(body)}</Size><StorageClass>Standard</StorageClass></Contents>"
                )
        return Response(f"<ListBucketResult><IsTruncated>false</IsTruncated>{''.join(entries)}</ListBucketResult>")


@pytest.fixture
def service(mock_service):
    service = Service()
    mock_service("hf", service.as_hub, token=False)
    mock_service("oss", service.as_oss, key="dummy-key-id", secret="dummy-secret")
    return service


def fetch(url):
    return fetch_raw(source_of(url), [], Path("out/.rm-cache").resolve())


@pytest.mark.parametrize(
    ("root", "revisions"),
    [
        ("oss://bucket", set()),
        ("hf://datasets/org/pairs", {"main"}),
        ("hf://datasets/org/pairs@v1", {"v1"}),
        ("hf://datasets/org/pairs@refs/convert/parquet", {"refs/convert/parquet"}),
        ("hf://datasets/org/pairs@refs%2Fconvert%2Fparquet", {"refs/convert/parquet"}),
    ],
)
def test_folders_single_files_times_and_changes(service, root, revisions):
    listing = fetch(root)
    assert ([file.name for file in listing.files], listing.ignored) == (["data/a.csv", "data/b/c.csv"], ["README.md"])
    assert (listing.origin, service.revisions) == (root, revisions)
    assert listing.stamps[0].modified > listing.stamps[1].modified

    service.fetched.clear()
    before = source_state(source_of(root))
    service.files["data/b/c.csv"] = b"two", MARCH
    assert source_state(source_of(root)) != before
    assert [file.name for file in fetch(f"{root}/data").files] == ["a.csv", "b/c.csv"]
    single = fetch(f"{root}/data/b/c.csv")
    assert [Path(single.folder, file.name).read_bytes() for file in single.files] == [b"two"]
    assert service.fetched == ["data/b/c.csv"]


@pytest.mark.parametrize("refusal", [(403, "AccessDenied"), (500, "InternalError")])
def test_a_subfolder_that_cannot_be_listed_is_not_taken_for_deleted(service, refusal):
    service.closed["data/b/"] = refusal
    with pytest.raises(PipelineError, match=r"Cannot list oss://bucket/data: .*OSS_ENDPOINT"):
        fetch("oss://bucket/data")


def test_a_missing_hub_repository_is_named(service):
    with pytest.raises(PipelineError, match=r"repository not found.*HF_TOKEN"):
        fetch("hf://datasets/org/typo")

"""A stand-in for the Hugging Face Hub: as much of it as the real client needs to commit, tag, list and download."""

import base64
import fnmatch
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

from huggingface_hub import constants

from support.proxy import Proxy
from support.servers import serve

TOKEN = "dummy-token"
LARGE = 1000
"""Files of this size and more go to LFS."""
PAGE = 3


@contextmanager
def running(monkeypatch):
    """Yields a `Hub` that this process talks to. Its `proxy` records the requests."""
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for switch in ("HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setattr(constants, switch, True)
    with serve(hub := Hub()) as upstream, serve(proxy := Proxy(upstream)) as url:
        point_at(url, monkeypatch)
        hub.proxy = proxy
        yield hub


def point_at(url, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")


class Repository:
    def __init__(self, private):
        self.private = private
        self.commits, self.refs, self.messages = {}, {}, []
        self.commit({".gitattributes": b"*.bin filter=lfs\n"})

    def commit(self, files, branch="main"):
        self.refs[branch] = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[self.refs[branch]] = files

    def files(self, revision="main"):
        return self.commits[self.refs.get(revision, revision)]


class Hub:
    """Give it to `serve`."""

    def __init__(self):
        self.repositories = {}
        self.objects = {}
        self._mutex = threading.Lock()

    def __call__(self, request):
        try:
            with self._mutex:
                self._route(request)
        except (ValueError, LookupError):  # a damaged request
            request.answer(400)

    def _route(self, request):
        url = urlsplit(request.path)
        request.base, request.query = f"http://{request.headers['Host']}", parse_qs(url.query)
        if oid := re.fullmatch(r"/lfs/(\w+)", url.path):
            return self._store(request, oid[1])
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return request.answer(401, headers={"X-Error-Message": "Invalid credentials in Authorization header"})
        if url.path == "/api/repos/create":
            return self._create(request)
        if url.path.endswith(".git/info/lfs/objects/batch"):
            return self._batch(request)
        if url.path == "/api/validate-yaml":
            return _validate(request)
        route = re.fullmatch(r"(?:/api)?(?:/models)?/((?:datasets/)?[^/]+/[^/]+)(?:/([\w-]+)/([^/]+)/?(.*))?", url.path)
        if not route:
            return _json(request, {})
        name, action, revision, path = route[1], route[2] or "revision", unquote(route[3] or "main"), route[4] or ""
        if (repository := self.repositories.get(name)) is None:
            return request.answer(404, headers={"X-Error-Code": "RepoNotFound"})
        if action not in ("branch", "lfs-files") and repository.refs.get(revision, revision) not in repository.commits:
            return request.answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        return getattr(self, f"_{action}".replace("-", "_"))(request, repository, revision, unquote(path))

    def _create(self, request):
        fields = json.loads(request.body)
        name = f"{'datasets/' * (fields.get('type') == 'dataset')}{fields['organization']}/{fields['name']}"
        status = 409 if name in self.repositories else 200
        self.repositories.setdefault(name, Repository(fields.get("private") or fields.get("visibility") == "private"))
        _json(request, {"url": f"{request.base}/{name}"}, status)

    def _batch(self, request):
        objects = json.loads(request.body)["objects"]
        for one in objects:
            if one["oid"] not in self.objects:
                one["actions"] = {"upload": {"href": f"{request.base}/lfs/{one['oid']}"}}
        _json(request, {"transfer": "basic", "objects": objects})

    def _store(self, request, oid):
        if hashlib.sha256(request.body).hexdigest() != oid:
            return request.answer(400)
        self.objects[oid] = request.body
        return request.answer(200)

    def _revision(self, request, repository, revision, _):
        _json(request, {"id": "any/name", "sha": repository.refs.get(revision, revision)})

    def _tree(self, request, repository, revision, folder):
        files = sorted(
            item for item in repository.files(revision).items() if item[0].startswith(folder and f"{folder}/")
        )
        if not files:
            return request.answer(404, headers={"X-Error-Code": "EntryNotFound"})
        start = int(request.query.get("cursor", [0])[0])
        link = f'<{request.base}{urlsplit(request.path).path}?cursor={start + PAGE}>; rel="next"'
        entries = [_entry(*item) for item in files[start : start + PAGE]]
        return _json(request, entries, headers={"Link": link} if start + PAGE < len(files) else {})

    def _paths_info(self, request, repository, revision, _):
        paths = parse_qs(request.body.decode())["paths"]
        _json(request, [_entry(*item) for item in repository.files(revision).items() if item[0] in paths])

    def _lfs_files(self, request, *_):
        """All repositories share their large files here, so there is nothing to duplicate."""
        _json(request, {})

    def _commits(self, request, repository, *_):
        fields = {"authors": [], "date": "2025-01-01T00:00:00.000Z", "title": "", "message": ""}
        _json(
            request, [{"id": commit, **fields} for commit in (repository.refs["main"], next(iter(repository.commits)))]
        )

    def _branch(self, request, repository, name, _):
        start = json.loads(request.body).get("startingPoint", "main")
        status = 409 if name in repository.refs else 200
        repository.refs.setdefault(name, repository.refs.get(start, start))
        request.answer(status)

    def _resolve(self, request, repository, revision, path):
        if path not in repository.files(revision):
            return request.answer(404, headers={"X-Error-Code": "EntryNotFound"})
        return request.answer_with_file(repository.files(revision)[path])

    def _preupload(self, request, repository, revision, _):
        ignored = repository.files(revision).get(".gitignore", b"").decode().split()
        files = json.loads(request.body)["files"]
        for file in files:
            file["uploadMode"] = "lfs" if file["size"] >= LARGE else "regular"
            file["shouldIgnore"] = any(fnmatch.fnmatch(file["path"], pattern) for pattern in ignored)
        _json(request, {"files": files})

    def _commit(self, request, repository, revision, _):
        header, *operations = map(json.loads, request.body.splitlines())
        if header["value"].get("parentCommit", repository.refs[revision]) != repository.refs[revision]:
            return request.answer(412, headers={"X-Error-Message": "A commit has happened since"})
        files = dict(repository.files(revision))
        for kind, value in ((operation["key"], operation["value"]) for operation in operations):
            if kind == "deletedFile":
                del files[value["path"]]
            else:
                files[value["path"]] = (
                    base64.b64decode(value["content"]) if kind == "file" else self.objects[value["oid"]]
                )
        repository.commit(files, revision)
        repository.messages.append(header["value"]["summary"])
        oid = repository.refs[revision]
        return _json(request, {"commitOid": oid, "commitUrl": f"{request.base}/any/name/commit/{oid}"})

    def _tag(self, request, repository, revision, _):
        if request.command == "DELETE":
            del repository.refs[revision]
            return request.answer(200)
        tag = json.loads(request.body)["tag"]
        status = 409 if tag in repository.refs else 200
        repository.refs.setdefault(tag, repository.refs.get(revision, revision))
        return request.answer(status)


def _validate(request):
    license = re.search("license: (.*)", json.loads(request.body)["content"])
    if license and license[1] not in ("mit", "apache-2.0", "cc-by-4.0", "other"):
        return _json(request, {"errors": [{"message": '"license" must be one of [apache-2.0, mit]'}]}, 400)
    return _json(request, {"errors": [], "warnings": []})


def _entry(path, data):
    entry = {"type": "file", "path": path, "size": len(data)}
    if len(data) >= LARGE:
        entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
        entry["xetHash"] = entry["lfs"]["oid"]
        data = b"pointer " + entry["xetHash"].encode()
    return {**entry, "oid": hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()}


def _json(request, value, status=200, headers=()):
    request.answer(status, json.dumps(value).encode(), {"Content-Type": "application/json", **dict(headers)})

"""The `download` step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import releasebuild.api as rb

if TYPE_CHECKING:
    from releasebuild.api.store import Progress
    from releasebuild.stores.snapshot import Snapshot


class Download(rb.PinnedStep):
    """Download files from the Hub, a bucket or a web server, and pin them in the lock."""

    name = "download"
    options: Mapping[str, Any] = {
        "properties": {
            "url": {
                "type": "string",
                "format": "remote",
                "minLength": 1,
                "description": "A folder or one file: `hf://`, `s3://`, `https://`, or a plugin's scheme.",
            },
            "include": {
                "type": "array",
                "items": {"type": "string", "format": "pattern"},
                "default": [],
                "description": "Download only these files. The patterns are those of `.gitignore`.",
            },
            "sha256": {
                "type": "string",
                "pattern": "^[0-9a-fA-F]{64}$",
                "description": "The digest that a single file must have.",
            },
        },
        "required": ["url"],
    }

    def configure(self, setup: rb.Setup) -> None:
        self.origin = setup.options["url"]
        self._replaced: Snapshot | None = None
        if "://" not in self.origin:
            raise rb.OptionError("url", "is not a URL", hint='for local files, use the step "copy"')

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.stores.download import digest_of, download
        from releasebuild.stores.folder import FolderStore
        from releasebuild.stores.snapshot import Snapshot, open_snapshot
        from releasebuild.stores.transfer import in_parallel

        remote, earlier = ctx.remote, FolderStore(str(ctx.output.destination))
        pinned = remote.pin and Snapshot.from_json(remote.pin)
        with open_snapshot(remote.options["url"], remote.open_store, pinned) as (store, snapshot):
            names, stated = self._select(snapshot, remote), remote.options.get("sha256", "").lower()
            files, scratch = snapshot.files, str(remote.scratch)
            snapshot.describe(store, [name for name in names if not (pinned and files[name].sha256)], remote.progress)
            self._keep_known_digests(snapshot)
            remote.save_pin(snapshot.as_json())
            remote.progress(total=sum(files[name].size or 0 for name in names))

            def get(name: str, progress: Progress) -> None:
                state = files[name]._replace(sha256=stated or files[name].sha256)
                if files[name].sha256 not in (None, state.sha256):
                    hint = "correct sha256 or, if the source has changed, run: releasebuild build --update"
                    raise rb.StepError(f"{name} has the SHA-256 {files[name].sha256}, not {stated}", hint=hint)
                if state.sha256 and digest_of(earlier, name, progress) == state.sha256:
                    path, digest = str(ctx.output.destination / name), state.sha256
                else:
                    path, digest = download(store, name, state, scratch, progress)
                files[name] = state._replace(sha256=digest, size=Path(path).stat().st_size)
                ctx.output.adopt(path, digest, name)

            try:
                in_parallel(get, sorted(names, key=lambda name: (-(files[name].size or 0), name)), remote.progress)
            finally:
                remote.save_pin(snapshot.as_json())

    def changes(self, remote: rb.Remote) -> Sequence[str]:
        from releasebuild.stores.download import differences
        from releasebuild.stores.snapshot import Snapshot, open_snapshot

        self._replaced = pinned = Snapshot.from_json(remote.pin)
        with open_snapshot(remote.options["url"], remote.open_store) as (store, now):
            found = list(differences(store, now, pinned, remote.options["include"], remote.progress))
        moved = [f"the source moved from commit {pinned.commit} to {now.commit}"] if now.commit != pinned.commit else []
        return [*moved, *found] if found else []

    def restore(self, remote: rb.Remote, name: str, sha256: str) -> Path:
        from releasebuild.stores.download import download
        from releasebuild.stores.snapshot import Snapshot, open_snapshot

        pinned = Snapshot.from_json(remote.pin)
        with open_snapshot(remote.options["url"], remote.open_store, pinned) as (store, _):
            state = pinned.files[name]._replace(sha256=sha256)
            return Path(download(store, name, state, str(remote.scratch), remote.progress)[0])

    def _select(self, snapshot: Snapshot, remote: rb.Remote) -> set[str]:
        from releasebuild.stores.release import included

        names = included(snapshot.files, remote.options["include"])
        if not names:
            raise rb.StepError("has no file that include leaves", file=self.origin)
        if "sha256" in remote.options and len(names) > 1:
            hint = "name one file in url or include, or remove sha256"
            raise rb.StepError(f"has {len(names)} files, and sha256 is the digest of one", file=self.origin, hint=hint)
        return names

    def _keep_known_digests(self, snapshot: Snapshot) -> None:
        """So that `--update` downloads only what has changed."""
        for name, old in self._replaced.files.items() if self._replaced else ():
            new = snapshot.files.get(name)
            if new and new.etag and (new.etag, new.size) == (old.etag, old.size):
                snapshot.files[name] = new._replace(sha256=new.sha256 or old.sha256)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [Download]

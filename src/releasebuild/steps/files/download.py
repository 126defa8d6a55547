"""The `download` step."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import releasebuild.api as rb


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
        self._old_pin: Any = {"files": {}}
        self._changed: set[str] = set()
        if "://" not in self.origin:
            raise rb.OptionError("url", "is not a URL", hint='for local files, use the step "copy"')

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.stores.folder import FolderStore
        from releasebuild.stores.release import included
        from releasebuild.stores.source import open_source, pinned_files
        from releasebuild.stores.transfer import digest_of, in_parallel

        remote, earlier = ctx.remote, FolderStore(str(ctx.output.destination))
        with open_source(remote, remote.pin) as source:
            files, stated = source.files, remote.options.get("sha256", "").lower()
            names = sorted(included(files, remote.options["include"]))
            self._check_choice(names, stated)
            source.describe([name for name in names if not (remote.pin and files[name].sha256)], remote.progress)
            if not remote.pin:
                source.follow(pinned_files(self._old_pin), self._changed)
            remote.save_pin(source.as_pin())
            sizes, scratch = {name: files[name].size or 0 for name in names}, str(remote.scratch)
            remote.progress(total=sum(sizes.values()))

            def get(name: str, progress: Callable[[int], None]) -> None:
                sha256 = stated or files[name].sha256
                if files[name].sha256 not in (None, sha256):
                    hint = "correct sha256 or, if the source has changed, run: releasebuild build --update"
                    raise rb.StepError(f"{name} has the SHA-256 {files[name].sha256}, not {stated}", hint=hint)
                path = str(ctx.output.destination / name)
                if not sha256 or digest_of(earlier, name, progress) != sha256:
                    path, sha256 = source.download(name, sha256, scratch, progress)
                files[name] = files[name]._replace(sha256=sha256, size=Path(path).stat().st_size)
                ctx.output.adopt(path, sha256, name)

            try:
                in_parallel(get, sizes, remote.progress)
            finally:
                remote.save_pin(source.as_pin())

    def changes(self, remote: rb.Remote) -> Sequence[str]:
        from releasebuild.stores.release import included
        from releasebuild.stores.source import open_source, pinned_files

        self._old_pin, old, found = remote.pin, pinned_files(remote.pin), []
        with open_source(remote) as source:
            for name in sorted(included({*old, *source.files}, remote.options["include"])):
                if name not in source.files:
                    found.append(f"{name} was removed at the source")
                elif name not in old:
                    found.append(f"{name} was added at the source")
                elif source.has_changed(name, old[name], remote.progress):
                    found.append(f"{name} changed at the source")
                    self._changed.add(name)
        if found and source.commit != remote.pin.get("commit"):
            found.insert(0, f"the source moved from commit {remote.pin.get('commit')} to {source.commit}")
        return found

    def restore(self, remote: rb.Remote, name: str, sha256: str) -> Path:
        from releasebuild.stores.source import open_source

        with open_source(remote, remote.pin) as source:
            return Path(source.download(name, sha256, str(remote.scratch), remote.progress)[0])

    def _check_choice(self, names: Sequence[str], sha256: str) -> None:
        if not names:
            raise rb.StepError("has no file that include leaves", file=self.origin)
        if sha256 and len(names) > 1:
            hint = "name one file in url or include, or remove sha256"
            raise rb.StepError(f"has {len(names)} files, and sha256 is the digest of one", file=self.origin, hint=hint)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [Download]

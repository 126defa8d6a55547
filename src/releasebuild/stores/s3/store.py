"""The store's methods as S3 requests, and learning whether the server checks what it is sent."""

import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any

from releasebuild.api.store import (
    CHUNK_SIZE,
    AlteredError,
    Checksum,
    ConflictError,
    FileState,
    LockedFile,
    Progress,
    Store,
    StoredFile,
    StoreError,
)
from releasebuild.stores.s3 import multipart
from releasebuild.stores.s3.client import CREDENTIALS_HINT, CorruptedError, S3Client, in_base64, unless_refused
from releasebuild.stores.s3.records import NOTE, etag_of, is_record_of, note_of, whole_checksum
from releasebuild.stores.transfer import retrying

_PROBE = ".releasebuild-probe"


class S3Store(Store):
    def __init__(self, client: S3Client) -> None:
        self._client = client
        self._multipart = multipart.MultipartUploads(client)
        self._checks: dict[bool, bool] = {}
        self._probing = threading.Lock()
        self._etags: dict[str, str] = {}

    def canonical_address(self) -> str:
        return f"s3://{self._client.bucket}/{self._client.prefix}"

    def files(self) -> dict[str, int]:
        items: dict[str, Any] = {}
        page: dict[str, str] = {}

        def read_page() -> bool:
            answer = self._client.call("list_objects_v2", None, Prefix=self._client.prefix, **page)
            with self._client.translated(""):
                for item in answer.get("Contents", ()):
                    items[item["Key"].removeprefix(self._client.prefix)] = item["Size"], item.get("ETag", "")
                if answer.get("IsTruncated"):
                    if page.get("ContinuationToken") == answer["NextContinuationToken"]:
                        raise StoreError("the server repeats one page of its listing", retry_after=0)
                    page["ContinuationToken"] = answer["NextContinuationToken"]
            return bool(answer.get("IsTruncated"))

        while retrying(read_page):
            pass
        self._etags = {name: etag for name, (_, etag) in items.items()}
        # A key that ends in a slash stands for a folder.
        return {name: size for name, (size, _) in items.items() if name[-1:] not in "/" and name != _PROBE}

    def version_of(self, name: str) -> str | None:
        return self._etags.get(name, "").strip('"') or None

    def read(self, name: str, offset: int = 0, **fields: str) -> Iterator[bytes]:
        fields |= {"Range": f"bytes={offset}-"} if offset else {}
        with suppress(EOFError):
            answer = self._client.call("get_object", name, **fields)
            with self._client.translated(name), closing(answer["Body"]) as body:
                yield from body.iter_chunks(CHUNK_SIZE)

    def read_state(self, name: str, offset: int, state: FileState) -> Iterator[bytes]:
        if state.version:  # it may be deleted, or need a permission, or come from another server's bucket
            with suppress(FileNotFoundError), unless_refused():
                yield from self.read(name, offset, VersionId=state.version)
                return
        condition = {"IfMatch": f'"{state.etag}"'} if state.etag and not state.sha256 else {}
        try:
            yield from self.read(name, offset, **condition)
        except FileExistsError:
            raise FileNotFoundError(name) from None

    def describe(self, name: str) -> FileState:
        """Our own note proves nothing about an upload, but shows up a damaged download."""
        head = self._head(name)
        sha256 = recorded.digest if (recorded := whole_checksum(head)) else note_of(head).partition(" ")[0]
        version = None if head.get("VersionId") == "null" else head.get("VersionId")
        return FileState(head.get("ContentLength"), sha256 or None, etag_of(head) or None, version)

    def checksum(self, name: str) -> Checksum | None:
        return Checksum(sha256) if (sha256 := self.describe(name).sha256) else None

    def holds(self, file: LockedFile) -> bool | None:
        return is_record_of(self._head(file.name), file)

    def checks(self, file: LockedFile) -> bool:
        """Some servers accept any checksum and echo it, so one upload of each kind is wrong on purpose."""
        in_parts = multipart.is_large(file)
        with self._probing:
            if in_parts not in self._checks:
                self._checks[in_parts] = retrying(lambda: self._probe(in_parts))
            return self._checks[in_parts]

    def keeps_fragments(self, file: LockedFile) -> bool:
        return not self.checks(file)

    def write(self, file: LockedFile, progress: Progress, *, replace: bool) -> None:
        if self._client.anonymous:
            raise StoreError("no AWS credentials were found", hint=CREDENTIALS_HINT)
        condition, checked = self._condition(file.name, replace), self.checks(file)
        try:
            if multipart.is_large(file):
                answer = self._multipart.write(file, checked, progress, condition)
            else:
                send = partial(self._client.send, file=file, checked=checked, progress=progress)
                send = partial(send, Metadata={NOTE: file.sha256})
                answer = self._client.conditionally("put_object", condition, send)
        except FileNotFoundError:  # Amazon's answer if the file to replace is gone
            raise FileExistsError(file.name) from None
        self._etags[file.name] = answer.get("ETag", "")

    def can_copy(self, original: StoredFile) -> bool:
        return isinstance(original.store, S3Store)

    def copy_from(self, original: StoredFile, file: LockedFile, progress: Progress, *, replace: bool) -> bool:
        """The copy gets the original's checksum and note, so it is proven as an upload of an earlier run is."""
        assert isinstance(original.store, S3Store)
        source, head = original.store._client, original.store._head_of(original, file)
        fields: dict[str, Any] = {"CopySource": {"Bucket": source.bucket, "Key": source.prefix + original.name}}
        fields |= {"CopySourceIfMatch": head["ETag"]} if "ETag" in head else {}
        with suppress(FileNotFoundError):
            if not replace and self._head(file.name):  # MinIO ignores the condition on a copy
                raise FileExistsError(file.name)
        condition = self._condition(file.name, replace)
        try:
            with unless_refused():
                if file.size > multipart.LARGEST_COPY:
                    answer = self._multipart.copy(file, head, fields, progress, condition)
                else:
                    call = partial(self._client.call, name=file.name, **fields)
                    answer = self._client.conditionally("copy_object", condition, call).get("CopyObjectResult", {})
                    progress(file.size)
                self._etags[file.name] = answer.get("ETag", "")
                return True
        except (FileExistsError, FileNotFoundError):  # one of the two conditions has failed
            if original.store._head_of(original, file).get("ETag") != head.get("ETag"):
                raise AlteredError(original) from None
            raise FileExistsError(file.name) from None
        return False

    def delete(self, name: str) -> None:
        condition = self._condition(name, True) if name in self._etags else {}
        try:
            with suppress(FileNotFoundError):
                self._client.conditionally("delete_object", condition, partial(self._client.call, name=name))
        except FileExistsError:
            raise ConflictError(f"someone else has just changed {name}") from None
        self._etags.pop(name, None)

    def close(self) -> None:
        self._multipart.close()
        self._client.close()

    def _condition(self, name: str, replace: bool) -> dict[str, str]:
        """That the name is still as it was last seen, so that another publisher's file is never overwritten."""
        if not replace or name not in self._etags:
            return {"IfNoneMatch": "*"}
        return {"IfMatch": self._etags[name]} if self._etags[name] else {}

    def _head(self, name: str) -> Any:
        return self._client.call("head_object", name, ChecksumMode="ENABLED")

    def _head_of(self, original: StoredFile, file: LockedFile) -> Any:
        """Raises if the server's record shows that the original is not the file."""
        with suppress(FileNotFoundError):
            head = self._head(original.name)
            if head.get("ContentLength") == file.size and is_record_of(head, file) is not False:
                return head
        raise AlteredError(original)

    def _probe(self, in_parts: bool) -> bool:
        wrong = {"Body": b"probe", "ChecksumSHA256": in_base64("00" * 32)}
        uploads = []
        try:
            with unless_refused():  # any other refusal proves nothing
                if in_parts:
                    uploads = self._multipart.unfinished(_PROBE)
                    uploads.append(self._multipart.create(_PROBE, ChecksumAlgorithm="SHA256"))
                    self._client.call("upload_part", _PROBE, UploadId=uploads[-1], PartNumber=1, **wrong)
                else:
                    self._client.call("put_object", _PROBE, **wrong)
                    self.delete(_PROBE)
        except CorruptedError:
            return True
        finally:
            self._multipart.abort(_PROBE, uploads)
        return False

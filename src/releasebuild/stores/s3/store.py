"""The store's methods as S3 requests, and learning whether the server checks what it is sent."""

from __future__ import annotations

import base64
import threading
from collections.abc import Iterator
from contextlib import closing, suppress

from releasebuild.api.store import CHUNK_SIZE, Checksum, LockedFile, Progress, Store, StoreError
from releasebuild.stores.s3.client import (
    CREDENTIALS_HINT,
    NOTE,
    CorruptedError,
    S3Client,
    UnsupportedError,
    in_base64,
)
from releasebuild.stores.s3.multipart import MultipartUploads, is_large
from releasebuild.stores.transfer import retrying

_PROBE = ".releasebuild-probe"


class S3Store(Store):
    def __init__(self, client: S3Client) -> None:
        self._client = client
        self._multipart = MultipartUploads(client)
        self._checks: dict[bool, bool] = {}
        self._probing = threading.Lock()
        self._conditional = True

    def files(self) -> dict[str, int]:
        sizes: dict[str, int] = {}
        page: dict[str, str] = {}
        while True:
            answer = retrying(lambda: self._client.call("list_objects_v2", None, Prefix=self._client.prefix, **page))
            with self._client.translated(""):
                sizes |= {
                    item["Key"].removeprefix(self._client.prefix): item["Size"] for item in answer.get("Contents", ())
                }
                if not answer.get("IsTruncated"):  # a key that ends in a slash stands for a folder
                    return {name: size for name, size in sizes.items() if name[-1:] not in "/" and name != _PROBE}
                page["ContinuationToken"] = answer["NextContinuationToken"]

    def read(self, name: str, offset: int = 0) -> Iterator[bytes]:
        with suppress(EOFError):
            answer = self._client.call("get_object", name, **({"Range": f"bytes={offset}-"} if offset else {}))
            with self._client.translated(name), closing(answer["Body"]) as body:
                yield from body.iter_chunks(CHUNK_SIZE)

    def checksum(self, name: str) -> Checksum | None:
        """Our own note proves nothing about an upload, but shows up a damaged download."""
        head = self._client.call("head_object", name, ChecksumMode="ENABLED")
        noted = head.get("Metadata", {}).get(NOTE, "").partition(" ")[0]
        return _whole_checksum(head) or (Checksum(noted) if noted else None)

    def holds(self, file: LockedFile) -> bool | None:
        head = self._client.call("head_object", file.name, ChecksumMode="ENABLED")
        if recorded := _whole_checksum(head):
            return recorded.digest == file.sha256
        composite = head.get("ChecksumSHA256", "").partition("-")[0]
        return head.get("Metadata", {}).get(NOTE) == f"{file.sha256} {composite}" or None

    def checks(self, file: LockedFile) -> bool:
        """Some servers accept any checksum and echo it, so one upload of each kind is wrong on purpose."""
        in_parts = is_large(file)
        with self._probing:
            if in_parts not in self._checks:
                self._checks[in_parts] = retrying(lambda: self._probe(in_parts))
            return self._checks[in_parts]

    def keeps_fragments(self, file: LockedFile) -> bool:
        return not self.checks(file)

    def write(self, file: LockedFile, progress: Progress, *, replace: bool) -> None:
        if self._client.anonymous:
            raise StoreError("no AWS credentials were found", hint=CREDENTIALS_HINT)
        conditional = self._conditional and not replace
        condition = {"IfNoneMatch": "*"} if conditional else {}
        try:
            if is_large(file):
                self._multipart.write(file, self.checks(file), progress, condition)
            else:
                self._client.send(
                    "put_object", file, self.checks(file), progress, Metadata={NOTE: file.sha256}, **condition
                )
        except UnsupportedError:
            if not conditional:
                raise
            self._conditional = False
            self.write(file, progress, replace=replace)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._client.call("delete_object", name)

    def close(self) -> None:
        self._multipart.close()
        self._client.close()

    def _probe(self, in_parts: bool) -> bool:
        wrong = {"Body": b"probe", "ChecksumSHA256": in_base64("00" * 32)}
        uploads = []
        try:
            if not in_parts:
                self._client.call("put_object", _PROBE, **wrong)
                self.delete(_PROBE)
                return False
            uploads = self._multipart.unfinished(_PROBE)
            uploads.append(self._client.call("create_multipart_upload", _PROBE, ChecksumAlgorithm="SHA256")["UploadId"])
            self._client.call("upload_part", _PROBE, UploadId=uploads[-1], PartNumber=1, **wrong)
        except CorruptedError:
            return True
        except StoreError as error:  # any other refusal proves nothing
            if error.retry_after is not None:
                raise
        finally:
            self._multipart.abort(_PROBE, uploads)
        return False


def _whole_checksum(head: dict[str, str]) -> Checksum | None:
    """That of an upload in parts is a digest of digests, which not every server marks as such. Its ETag tells."""
    recorded = head.get("ChecksumSHA256")
    if not recorded or "-" in recorded or "-" in head.get("ETag", ""):
        return None
    return Checksum(base64.b64decode(recorded).hex())

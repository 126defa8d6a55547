"""Uploads in parts, which carry on from those that a killed one has sent."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from releasebuild.api.store import DeniedError, LockedFile, Progress, StoreError
from releasebuild.formats.hashing import sha256_alongside
from releasebuild.stores.s3.client import (
    CollisionError,
    GoneError,
    S3Client,
    UnsupportedError,
    in_base64,
    md5,
    unless_refused,
)
from releasebuild.stores.s3.records import NOTE, etag_of, is_record_of
from releasebuild.stores.transfer import JOBS, retrying
from releasebuild.threads import Pool

PART_SIZE = 16 << 20
"""A file of more than two parts is sent in parts, so that a killed upload loses little."""
LARGEST_COPY = 5 * 10**9
"""A larger file is copied in parts."""
_MOST_PARTS = 10_000


class MultipartUploads:
    def __init__(self, client: S3Client) -> None:
        self._client = client
        self._parts = Pool(JOBS)
        self._spoiled: set[str] = set()

    def write(self, file: LockedFile, checked: bool, progress: Progress, condition: dict[str, str]) -> Any:
        parts = dict(enumerate(_split(file, progress), 1))
        unfinished = self.unfinished(file.name)
        candidates = [(self._sent_parts(upload, parts, checked), upload) for upload in unfinished]
        etags, upload = max(candidates, key=lambda candidate: len(candidate[0]), default=({}, ""))
        if not etags:
            composite = hashlib.sha256(b"".join(bytes.fromhex(part.sha256) for part in parts.values())).hexdigest()
            fields = {"ChecksumAlgorithm": "SHA256", "Metadata": {NOTE: f"{file.sha256} {in_base64(composite)}"}}
            upload = self.create(file.name, **(fields if checked else {}))

        def send(number: int) -> str:
            call = partial(self._client.send, "upload_part", parts[number], checked, progress)
            return str(retrying(partial(call, UploadId=upload, PartNumber=number), progress).get("ETag"))

        progress(sum(parts[number].size for number in etags))
        missing = [number for number in parts if number not in etags]
        etags |= zip(missing, self._parts.map(send, missing), strict=True)
        listed = [_listed(number, part, etags[number], checked) for number, part in parts.items()]
        return self._complete(file.name, upload, listed, condition, unfinished)

    def copy(
        self, file: LockedFile, head: Any, source: dict[str, Any], progress: Progress, condition: dict[str, str]
    ) -> Any:
        """In the parts that the original was uploaded in, so that the server computes its digest of digests again.

        MinIO computes no SHA-256 for a copied part. There the note names the ETag, which is a digest of digests too.
        """
        unfinished = self.unfinished(file.name)
        starts = range(0, file.size, _part_size(file))

        def copy_part(upload: str, start: int) -> dict[str, object]:
            number, end = starts.index(start) + 1, min(start + starts.step, file.size)
            fields = {"UploadId": upload, "PartNumber": number, "CopySourceRange": f"bytes={start}-{end - 1}", **source}
            answer = retrying(lambda: self._client.call("upload_part_copy", file.name, **fields), progress)
            progress(end - start)
            part = answer.get("CopyPartResult", {})
            return {"PartNumber": number, **{key: part[key] for key in ("ETag", "ChecksumSHA256") if key in part}}

        def copy_parts(**fields: object) -> Any:
            upload = self.create(file.name, **fields)
            try:
                parts = list(self._parts.map(partial(copy_part, upload), starts))
                return self._complete(file.name, upload, parts, condition, unfinished)
            except (StoreError, OSError):
                self.abort(file.name, [upload])
                raise

        if "ChecksumSHA256" in head:
            with unless_refused():
                return copy_parts(ChecksumAlgorithm="SHA256", Metadata=head.get("Metadata", {}))
        is_vouched = is_record_of(head, file)
        return copy_parts(Metadata={NOTE: f"{file.sha256} {etag_of(head)}"} if is_vouched else {})

    def create(self, name: str, **fields: object) -> str:
        return str(self._client.call("create_multipart_upload", name, **fields)["UploadId"])

    def _complete(self, name: str, upload: str, parts: object, condition: dict[str, str], others: list[str]) -> Any:
        call = partial(self._client.call, name=name, UploadId=upload, MultipartUpload={"Parts": parts})
        try:
            answer = self._client.conditionally("complete_multipart_upload", condition, call)
        except (FileExistsError, CollisionError):  # Amazon wants a new upload after a collision
            self._spoiled.add(upload)
            self.abort(name, [upload])
            raise
        self.abort(name, [other for other in others if other != upload])  # they are billed
        return answer

    def unfinished(self, name: str) -> list[str]:
        """The ids of a file's uploads. MinIO finds them by the whole key only, and a directory bucket by its folder."""
        key = self._client.prefix + name
        for prefix in (key, key[: key.rfind("/") + 1]):
            with unless_refused(), suppress(GoneError):  # the list only serves to carry on
                uploads = self._client.call("list_multipart_uploads", None, Prefix=prefix).get("Uploads", ())
                ids = [upload["UploadId"] for upload in uploads if upload.get("Key") == key]
                return [upload for upload in ids if upload not in self._spoiled]
        return []

    def _sent_parts(self, upload: str, parts: dict[int, LockedFile], checked: bool) -> dict[int, str]:
        """The ETags of the parts that an upload has, or none if it is that of other bytes."""
        etags = {}
        with suppress(DeniedError, UnsupportedError, GoneError), self._client.translated(parts[1].name):
            pages = self._client.pages("list_parts", parts[1].name, UploadId=upload)
            for sent in (sent for page in pages for sent in page.get("Parts", ())):
                part = parts.get(sent["PartNumber"])
                if part is None or not _is_same(sent, part, checked):
                    return {}
                etags[sent["PartNumber"]] = sent["ETag"]
        return etags

    def abort(self, name: str, uploads: list[str]) -> None:
        for upload in uploads:
            with suppress(DeniedError, GoneError):
                self._client.call("abort_multipart_upload", name, UploadId=upload)

    def close(self) -> None:
        self._parts.close(wait=False)


def is_large(file: LockedFile) -> bool:
    return file.size > 2 * PART_SIZE


def _part_size(file: LockedFile) -> int:
    size = PART_SIZE
    while size * _MOST_PARTS < file.size:
        size *= 2
    return size


def _split(file: LockedFile, progress: Progress) -> list[LockedFile]:
    """The parts with their digests, from one reading that also shows the whole to be the locked file."""
    size = _part_size(file)
    parts = []

    def chunks() -> Iterator[bytes]:
        for offset in range(0, file.size, size):
            part, digest = file._replace(offset=offset, size=min(size, file.size - offset)), hashlib.sha256()
            for chunk in part.chunks(lambda _: progress(0), verify=False):
                yield chunk
                digest.update(chunk)
            parts.append(part._replace(sha256=digest.hexdigest()))

    if sha256_alongside(chunks(), Pool(1).submit) != file.sha256:
        raise file.changed()
    return parts


def _listed(number: int, part: LockedFile, etag: str, checked: bool) -> dict[str, object]:
    return {"PartNumber": number, "ETag": etag, **({"ChecksumSHA256": in_base64(part.sha256)} if checked else {})}


def _is_same(sent: dict[str, str], part: LockedFile, checked: bool) -> bool:
    return sent.get("ChecksumSHA256") == in_base64(part.sha256) if checked else sent["ETag"].strip('"') == md5(part)

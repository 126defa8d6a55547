"""`s3://bucket/prefix`, on Amazon S3 or any server that speaks its protocol."""

from __future__ import annotations

import base64
import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import botocore.session
from botocore import exceptions
from botocore.config import Config
from botocore.loaders import Loader
from botocore.parsers import ResponseParserError

from releasebuild.api.store import CHUNK_SIZE, Checksum, DeniedError, LockedFile, Store, StoreError
from releasebuild.engine.executors.threads import Pool
from releasebuild.engine.report.events import Progress
from releasebuild.formats.hashing import sha256_alongside
from releasebuild.publishing.stores.http import TIMEOUT, refusal, unreachable
from releasebuild.publishing.transfer import JOBS, retrying

PART_SIZE = 16 << 20
"""A file of more than two parts is sent in parts, so that a killed upload loses little."""
_MOST_PARTS = 10_000
_PROBE = ".releasebuild-probe"
_NOTE = "releasebuild-sha256"
"""Metadata with a file's SHA-256 and, if it has parts, the digest of their digests, which is all a server records."""
_BAD_CHECKSUM = ("BadDigest", "InvalidDigest", "XAmzContentChecksumMismatch", "XAmzContentSHA256Mismatch")
_PASSING = ("ConditionalRequestConflict", "IncompleteBody", "InternalError", "RequestTimeout", "SlowDown")
_CREDENTIALS_HINT = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


class _Loader(Loader):
    def list_available_services(self, type_name: str) -> list[str]:
        """Only to check a name, botocore would look into the folder of each of its several hundred services."""
        return os.listdir(self.BUILTIN_DATA_PATH)


_LOADER = _Loader()
"""Shared by all targets, as reading S3's description takes longer than sending a small release."""


class _CorruptedError(StoreError):
    """The server compared an upload with its checksum, and refused it."""


class _UnsupportedError(StoreError):
    """The server does not know a header or a request."""


class _GoneError(StoreError):
    """There is no such unfinished upload."""


class _Body:
    """A file's chunks, as the stream that botocore sends. It may rewind, to follow a redirect."""

    def __init__(self, chunks: Callable[[], Iterator[bytes]]) -> None:
        self._start = chunks
        self._chunks = chunks()

    def read(self, _: int = -1) -> bytes:
        return next(self._chunks, b"")

    def seek(self, _: int) -> None:
        self._chunks = self._start()


class S3Store(Store):
    def __init__(self, bucket: str, prefix: str) -> None:
        self._bucket = bucket
        self._prefix = prefix
        self._checks: dict[bool, bool] = {}
        self._probing = threading.Lock()
        self._conditional = True
        self._parts = Pool(JOBS)
        with self._translated(""):
            session = botocore.session.get_session()
            session.register_component("data_loader", _LOADER)
            self._anonymous = session.get_credentials() is None
            config = Config(
                signature_version=botocore.UNSIGNED if self._anonymous else None,
                # A request's signature covers its checksum header. Signing the body too would hash every byte again.
                s3={"payload_signing_enabled": False},
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
                retries={"total_max_attempts": 1},  # botocore's own do not honour Retry-After
                max_pool_connections=64,
                connect_timeout=TIMEOUT / 6,
            )
            self._client: Any = session.create_client("s3", config=config)

    def files(self) -> dict[str, int]:
        sizes: dict[str, int] = {}
        page: dict[str, str] = {}
        while True:
            answer = retrying(lambda: self._call("list_objects_v2", None, Prefix=self._prefix, **page))
            with self._translated(""):
                sizes |= {item["Key"].removeprefix(self._prefix): item["Size"] for item in answer.get("Contents", ())}
                if not answer.get("IsTruncated"):  # a key that ends in a slash stands for a folder
                    return {name: size for name, size in sizes.items() if name[-1:] not in "/" and name != _PROBE}
                page["ContinuationToken"] = answer["NextContinuationToken"]

    def read(self, name: str, offset: int = 0) -> Iterator[bytes]:
        with suppress(EOFError):
            answer = self._call("get_object", name, **({"Range": f"bytes={offset}-"} if offset else {}))
            with self._translated(name), closing(answer["Body"]) as body:
                yield from body.iter_chunks(CHUNK_SIZE)

    def checksum(self, name: str) -> Checksum | None:
        """Our own note proves nothing about an upload, but shows up a damaged download."""
        head = self._call("head_object", name, ChecksumMode="ENABLED")
        noted = head.get("Metadata", {}).get(_NOTE, "").partition(" ")[0]
        return _whole_checksum(head) or (Checksum(noted) if noted else None)

    def holds(self, file: LockedFile) -> bool | None:
        head = self._call("head_object", file.name, ChecksumMode="ENABLED")
        if recorded := _whole_checksum(head):
            return recorded.digest == file.sha256
        composite = head.get("ChecksumSHA256", "").partition("-")[0]
        return head.get("Metadata", {}).get(_NOTE) == f"{file.sha256} {composite}" or None

    def checks(self, file: LockedFile) -> bool:
        """Some servers accept any checksum and echo it, so one upload of each kind is wrong on purpose."""
        in_parts = _is_large(file)
        with self._probing:
            if in_parts not in self._checks:
                self._checks[in_parts] = retrying(lambda: self._probe(in_parts))
            return self._checks[in_parts]

    def keeps_fragments(self, file: LockedFile) -> bool:
        return not self.checks(file)

    def write(self, file: LockedFile, progress: Progress, *, replace: bool) -> None:
        if self._anonymous:
            raise StoreError("no AWS credentials were found", hint=_CREDENTIALS_HINT)
        conditional = self._conditional and not replace
        condition = {"IfNoneMatch": "*"} if conditional else {}
        try:
            if _is_large(file):
                self._write_parts(file, progress, condition)
            else:
                self._send("put_object", file, self.checks(file), progress, Metadata={_NOTE: file.sha256}, **condition)
        except _UnsupportedError:
            if not conditional:
                raise
            self._conditional = False
            self.write(file, progress, replace=replace)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._call("delete_object", name)

    def close(self) -> None:
        self._parts.close(wait=False)
        self._client.close()

    def _send(self, operation: str, file: LockedFile, checked: bool, progress: Progress, **fields: object) -> Any:
        """Upload a file or a part. Where the server compares it with the locked digest, it is not hashed here."""
        fields |= {"ChecksumSHA256": _base64(file.sha256)} if checked else {"ContentMD5": _base64(_md5(file))}
        body = _Body(lambda: file.chunks(progress, verify=not checked))
        try:
            # A stream waits for the server's go-ahead, which is a round trip too many for a small file.
            payload = body if file.size > CHUNK_SIZE else b"".join(iter(body.read, b""))
            return self._call(operation, file.name, Body=payload, ContentLength=file.size, **fields)
        except _CorruptedError:
            for _ in file.chunks():  # raises if the fault is the file's, and not the network's
                progress(0)
            raise

    def _write_parts(self, file: LockedFile, progress: Progress, condition: dict[str, str]) -> None:
        checked = self.checks(file)
        parts = dict(enumerate(_split(file, progress), 1))
        unfinished = self._unfinished(file.name)
        candidates = [(self._sent_parts(upload, parts, checked), upload) for upload in unfinished]
        etags, upload = max(candidates, key=lambda candidate: len(candidate[0]), default=({}, ""))
        if not etags:
            composite = hashlib.sha256(b"".join(bytes.fromhex(part.sha256) for part in parts.values())).hexdigest()
            fields = {"ChecksumAlgorithm": "SHA256", "Metadata": {_NOTE: f"{file.sha256} {_base64(composite)}"}}
            upload = self._call("create_multipart_upload", file.name, **(fields if checked else {}))["UploadId"]

        def send(number: int) -> str:
            answer = self._send("upload_part", parts[number], checked, progress, UploadId=upload, PartNumber=number)
            return str(answer.get("ETag"))

        progress(sum(parts[number].size for number in etags))
        missing = [number for number in parts if number not in etags]
        etags |= zip(missing, self._parts.map(lambda n: retrying(lambda: send(n), progress), missing), strict=True)
        listed = [
            {
                "PartNumber": number,
                "ETag": etags[number],
                **({"ChecksumSHA256": _base64(part.sha256)} if checked else {}),
            }
            for number, part in parts.items()
        ]
        try:
            self._call(
                "complete_multipart_upload", file.name, UploadId=upload, MultipartUpload={"Parts": listed}, **condition
            )
        except FileExistsError:
            self._abort(file.name, [upload])
            raise
        self._abort(file.name, [other for other in unfinished if other != upload])  # they are billed

    def _unfinished(self, name: str) -> list[str]:
        """The ids of a file's uploads. MinIO finds them by the whole key only."""
        key = self._prefix + name
        with suppress(DeniedError, _UnsupportedError, _GoneError):
            uploads = self._call("list_multipart_uploads", None, Prefix=key).get("Uploads", ())
            return [upload["UploadId"] for upload in uploads if upload.get("Key") == key]
        return []

    def _sent_parts(self, upload: str, parts: dict[int, LockedFile], checked: bool) -> dict[int, str]:
        """The ETags of the parts that an upload has, or none if it is that of other bytes."""
        etags = {}
        with suppress(DeniedError, _UnsupportedError, _GoneError), self._translated(parts[1].name):
            key = self._prefix + parts[1].name
            pages = self._client.get_paginator("list_parts").paginate(Bucket=self._bucket, Key=key, UploadId=upload)
            for sent in (sent for page in pages for sent in page.get("Parts", ())):
                part = parts.get(sent["PartNumber"])
                if part is None or not _is_same(sent, part, checked):
                    return {}
                etags[sent["PartNumber"]] = sent["ETag"]
        return etags

    def _abort(self, name: str, uploads: list[str]) -> None:
        for upload in uploads:
            with suppress(DeniedError, _GoneError):
                self._call("abort_multipart_upload", name, UploadId=upload)

    def _probe(self, in_parts: bool) -> bool:
        wrong = {"Body": b"probe", "ChecksumSHA256": _base64("00" * 32)}
        uploads = []
        try:
            if not in_parts:
                self._call("put_object", _PROBE, **wrong)
                self.delete(_PROBE)
                return False
            uploads = self._unfinished(_PROBE)
            uploads.append(self._call("create_multipart_upload", _PROBE, ChecksumAlgorithm="SHA256")["UploadId"])
            self._call("upload_part", _PROBE, UploadId=uploads[-1], PartNumber=1, **wrong)
        except _CorruptedError:
            return True
        except StoreError as error:  # any other refusal proves nothing
            if error.retry_after is not None:
                raise
        finally:
            self._abort(_PROBE, uploads)
        return False

    def _call(self, operation: str, name: str | None, **fields: object) -> Any:
        if name is not None:
            fields["Key"] = self._prefix + name
        with self._translated(name or ""):
            return getattr(self._client, operation)(Bucket=self._bucket, **fields)

    @contextmanager
    def _translated(self, name: str) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            raise self._refusal(error.response, name) from None
        except (exceptions.HTTPClientError, exceptions.ConnectionError, exceptions.IncompleteReadError) as error:
            if type(error) is exceptions.HTTPClientError:  # it wraps what reading the body raised
                raise error.kwargs["error"] from None
            raise unreachable(error) from None
        except UnicodeEncodeError:
            raise StoreError(f"{name} is not UTF-8, as a key must be") from None
        except (ResponseParserError, KeyError):
            raise StoreError("the server's answer is not that of S3", retry_after=0) from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise StoreError(" ".join(str(error).split())) from None

    def _refusal(self, response: Any, name: str) -> Exception:
        metadata, error = response["ResponseMetadata"], response.get("Error", {})
        status, code = metadata["HTTPStatusCode"], error.get("Code")
        message = ": ".join(filter(None, (name, f"{error.get('Message') or 'the server refuses'} ({code or status})")))
        if code == "NoSuchBucket" or (code == "404" and not name):
            return StoreError(f"there is no bucket {self._bucket}", hint="create it, or check AWS_ENDPOINT_URL")
        if code == "NoSuchUpload":
            return _GoneError(message, retry_after=0)
        if code in (*_BAD_CHECKSUM, *_PASSING):
            wait = refusal(503, metadata["HTTPHeaders"], message).retry_after
            return (_CorruptedError if code in _BAD_CHECKSUM else StoreError)(message, retry_after=wait)
        if status == 403 and self._anonymous:
            return DeniedError("access is denied, and no AWS credentials were found", hint=_CREDENTIALS_HINT)
        kinds = {404: FileNotFoundError, 412: FileExistsError, 416: EOFError, 501: _UnsupportedError}
        return kinds[status](message) if status in kinds else refusal(status, metadata["HTTPHeaders"], message)


def open_url(url: str) -> Store:
    bucket, *folders = url.partition("://")[2].split("/")
    if not bucket or "@" in bucket:
        raise StoreError("is not of the form s3://BUCKET/FOLDER")
    return S3Store(bucket, "".join(f"{folder}/" for folder in folders if folder))


def _is_large(file: LockedFile) -> bool:
    return file.size > 2 * PART_SIZE


def _split(file: LockedFile, progress: Progress) -> list[LockedFile]:
    """The parts with their digests, from one reading that also shows the whole to be the locked file."""
    size = PART_SIZE
    while size * _MOST_PARTS < file.size:
        size *= 2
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


def _is_same(sent: dict[str, str], part: LockedFile, checked: bool) -> bool:
    return sent.get("ChecksumSHA256") == _base64(part.sha256) if checked else sent["ETag"].strip('"') == _md5(part)


def _whole_checksum(head: dict[str, str]) -> Checksum | None:
    """That of an upload in parts is a digest of digests, which not every server marks as such. Its ETag tells."""
    recorded = head.get("ChecksumSHA256")
    if not recorded or "-" in recorded or "-" in head.get("ETag", ""):
        return None
    return Checksum(base64.b64decode(recorded).hex())


def _md5(file: LockedFile) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    for chunk in file.chunks(verify=False):
        digest.update(chunk)
    return digest.hexdigest()


def _base64(digest: str) -> str:
    return base64.b64encode(bytes.fromhex(digest)).decode()

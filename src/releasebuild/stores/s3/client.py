"""Requests about the keys below one prefix, with botocore's errors turned into a store's."""

import base64
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import botocore.session
import urllib3
from botocore import exceptions, handlers
from botocore.config import Config
from botocore.loaders import Loader
from botocore.parsers import ResponseParserError

from releasebuild.api.store import CHUNK_SIZE, Checksum, DeniedError, LockedFile, Progress, StoreError
from releasebuild.stores.http import TIMEOUT, refusal, unreachable

_BAD_CHECKSUM = ("BadDigest", "InvalidDigest", "XAmzContentChecksumMismatch", "XAmzContentSHA256Mismatch")
_TEMPORARY = ("IncompleteBody", "InternalError", "RequestTimeout", "SlowDown")
CREDENTIALS_HINT = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


class _Loader(Loader):
    def list_available_services(self, type_name: str) -> list[str]:
        """Only to check a name, botocore would look into the folder of each of its several hundred services."""
        return os.listdir(self.BUILTIN_DATA_PATH)


_LOADER = _Loader()
"""Shared by all targets, as reading S3's description takes longer than sending a small release."""


class CorruptedError(StoreError):
    """The server compared an upload with its checksum, and refused it."""


class UnsupportedError(StoreError):
    """The server does not know a header or a request."""


class GoneError(StoreError):
    """There is no such unfinished upload."""


class CollisionError(StoreError):
    """Another write to the same key was under way."""


class _Body:
    """A file's chunks, as the stream that botocore sends. It may rewind, to follow a redirect."""

    def __init__(self, chunks: Callable[[], Iterator[bytes]]) -> None:
        self._start = chunks
        self._chunks = chunks()

    def read(self, _: int = -1) -> bytes:
        return next(self._chunks, b"")

    def seek(self, _: int) -> None:
        self._chunks = self._start()


class S3Client:
    def __init__(self, bucket: str, prefix: str) -> None:
        self.bucket = bucket
        self._unsupported: set[tuple[str, ...]] = set()
        self.prefix = prefix
        with self.translated(""):
            session = botocore.session.get_session()
            session.register_component("data_loader", _LOADER)
            self.anonymous = session.get_credentials() is None
            config = Config(
                signature_version=botocore.UNSIGNED if self.anonymous else None,
                # A request's signature covers its checksum header. Signing the body too would hash every byte again.
                s3={"payload_signing_enabled": False},
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
                retries={"total_max_attempts": 1},  # botocore's own do not honour Retry-After
                max_pool_connections=64,
                connect_timeout=TIMEOUT / 6,
            )
            self._client: Any = session.create_client("s3", config=config)
            # botocore spins for ever if the connection drops inside the answer "100 Continue".
            self._client.meta.events.unregister("before-call.s3", handlers.add_expect_header)

    def send(self, operation: str, file: LockedFile, checked: bool, progress: Progress, **fields: object) -> Any:
        """Upload a file or a part. Where the server compares it with the locked digest, it is not hashed here."""
        fields |= {"ChecksumSHA256": in_base64(file.sha256)} if checked else {"ContentMD5": in_base64(md5(file))}
        body = _Body(lambda: file.chunks(progress, verify=not checked))
        try:
            payload = body if file.size > CHUNK_SIZE else b"".join(iter(body.read, b""))
            return self.call(operation, file.name, Body=payload, ContentLength=file.size, **fields)
        except CorruptedError:
            for _ in file.chunks():  # raises if the fault is the file's, and not the network's
                progress(0)
            raise

    def conditionally(self, operation: str, condition: Mapping[str, str], call: Callable[..., Any]) -> Any:
        """`call(operation, **condition)`, or without the condition if the server does not know it."""
        if condition and (operation, *condition) not in self._unsupported:
            try:
                return call(operation, **condition)
            except UnsupportedError:
                self._unsupported.add((operation, *condition))
        return call(operation)

    def pages(self, operation: str, name: str, **fields: object) -> Any:
        """They are requested as they are read, so read them inside `translated`."""
        return self._client.get_paginator(operation).paginate(Bucket=self.bucket, Key=self.prefix + name, **fields)

    def close(self) -> None:
        self._client.close()

    def call(self, operation: str, name: str | None, **fields: object) -> Any:
        if name is not None:
            fields["Key"] = self.prefix + name
        with self.translated(name or ""):
            return getattr(self._client, operation)(Bucket=self.bucket, **fields)

    @contextmanager
    def translated(self, name: str) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            raise self._refusal(error.response, name) from None
        except (exceptions.HTTPClientError, exceptions.ConnectionError, exceptions.IncompleteReadError) as error:
            if type(error) is exceptions.HTTPClientError:  # it wraps what reading the body raised
                raise error.kwargs["error"] from None
            raise unreachable(error) from None
        except urllib3.exceptions.HTTPError as error:  # botocore wraps only some errors of an answer's body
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
            return StoreError(f"there is no bucket {self.bucket}", hint="create it, or check AWS_ENDPOINT_URL")
        if code == "NoSuchUpload":
            return GoneError(message, retry_after=0)
        if code == "NotImplemented":  # Google's comes with the status 400
            return UnsupportedError(message)
        if code == "ConditionalRequestConflict":
            return CollisionError(message, retry_after=0)
        if code in (*_BAD_CHECKSUM, *_TEMPORARY):
            wait = refusal(503, metadata["HTTPHeaders"], message).retry_after
            return (CorruptedError if code in _BAD_CHECKSUM else StoreError)(message, retry_after=wait)
        if status == 403 and self.anonymous:
            return DeniedError("access is denied, and no AWS credentials were found", hint=CREDENTIALS_HINT)
        kinds = {404: FileNotFoundError, 412: FileExistsError, 416: EOFError, 501: UnsupportedError}
        return kinds[status](message) if status in kinds else refusal(status, metadata["HTTPHeaders"], message)


@contextmanager
def unless_refused() -> Iterator[None]:
    """Go on after the block if the server refuses for good. A temporary fault is raised, to be tried again."""
    try:
        yield
    except StoreError as error:
        if error.retry_after is not None:
            raise


def md5(file: LockedFile) -> str:
    return Checksum("", "md5").compute(file.chunks(verify=False))


def in_base64(digest: str) -> str:
    return base64.b64encode(bytes.fromhex(digest)).decode()

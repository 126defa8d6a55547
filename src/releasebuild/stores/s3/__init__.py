"""`s3://bucket/prefix`, on Amazon S3 or any server that speaks its protocol."""

from releasebuild.api.store import Store, StoreError
from releasebuild.stores.s3.client import S3Client
from releasebuild.stores.s3.store import S3Store


def open_url(url: str) -> Store:
    bucket, *folders = url.partition("://")[2].split("/")
    if not bucket or "@" in bucket:
        raise StoreError("is not of the form s3://BUCKET/FOLDER")
    return S3Store(S3Client(bucket, "".join(f"{folder}/" for folder in folders if folder)))

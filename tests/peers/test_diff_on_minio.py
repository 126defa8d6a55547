import random

import pytest

from support import servers
from support.edited_rows import write_two_releases
from support.proxy import Proxy
from support.seed import SEED

pytestmark = pytest.mark.needs("minio")


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_rows_of_two_published_releases_come_from_the_shards_that_differ(project, tmp_path, monkeypatch, kind):
    expected, edited = write_two_releases(project, random.Random(SEED), kind)
    urls = {side: f"s3://{servers.BUCKET}/{side}" for side in ("old", "new")}
    with servers.minio(tmp_path) as endpoint, servers.serve(proxy := Proxy(endpoint)) as address:
        for name, value in servers.s3_environment(address).items():
            monkeypatch.setenv(name, value)
        for side, url in urls.items():
            sums = f'[steps.sums]\nuses = "sha256sums"\ninputs = "{side}"\noutput = "{side}/SHA256SUMS"'
            project.spec(f'{sums}\n[publish.bucket]\nfolder = "{side}"\nto = "{url}"')
            project.build()
            project.run("publish")
        proxy.reset()
        found = project.run("diff", "--json", "--key", "id", *urls.values()).json
    assert found["rows"]["train"] == expected | {"unchanged": 36, "uncounted_files": 2}
    read = {request.path for request in proxy.passed if f".{kind}" in request.path}
    assert read == {f"/{servers.BUCKET}/{side}/{name}" for side in urls for name in edited}

"""The plugin behind `--executor dask` and `--executor tcp://host:8786`.

`distributed` takes most of a second to import, so nothing in this package imports it before there is a task to run.
"""

from concurrent.futures import Executor
from contextlib import suppress
from importlib.util import find_spec
from urllib.parse import urlsplit

from releasebuild.api.errors import InvalidError, Message
from releasebuild.api.hooks import hookimpl
from releasebuild.dask_executor.executor import DaskExecutor


@hookimpl
def releasebuild_executor(name: str, jobs: int) -> Executor | None:
    if name != "dask" and not name.startswith(("tcp://", "tls://")):
        return None
    if find_spec("distributed") is None:
        hint = 'install the dask extra: pip install ".[dask]" in a clone of releasebuild, or pip install distributed'
        raise InvalidError(Message(f"the executor {name} needs Dask's distributed package", hint=hint))
    return DaskExecutor(None if name == "dask" else _checked(name), jobs)


def _checked(address: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(address)
        if parts.hostname and parts.port and not parts.path.strip("/"):
            return f"{parts.scheme}://{parts.netloc}"
    hint = "give its host and port, as in tcp://host:8786"
    raise InvalidError(Message(f"{address} is not the address of a Dask scheduler", hint=hint))

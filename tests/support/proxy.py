"""A proxy in front of one of the tests' servers, which records requests and spoils those that it is told to."""

import http.client
import threading
from contextlib import closing, suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit


class Passed(NamedTuple):
    method: str
    path: str
    size: int
    status: int
    answer_size: int


def flipped(data, at):
    at %= len(data) or 1
    return data and data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


class Proxy:
    """Give it to `serve`. `fault(number, request)` returns None, a status to answer with, or one of `FAULTS`."""

    FAULTS = ("flip upload", "flip download", "drop request", "cut upload", "drop answer", "cut answer", 429, 503)

    def __init__(self, upstream):
        self._upstream = urlsplit(upstream).netloc
        self._mutex = threading.Lock()
        self.reset()

    def reset(self, fault=lambda number, request: None):
        self.fault, self.count, self.passed = fault, 0, []

    def uploads(self):
        """The paths, with their queries, of the bodies that the server took."""
        taken = (one for one in self.passed if one.method == "PUT" and one.status == 200)
        return [one.path for one in taken if ".releasebuild-probe" not in one.path]

    def moved(self):
        """The bytes of all bodies, in both directions. A copy inside the server moves none."""
        return sum(one.size + one.answer_size for one in self.passed)

    def __call__(self, request):
        with self._mutex:
            number, passed, decide = self.count, self.passed, self.fault
            self.count += 1
        fault = decide(number, request)
        if type(fault) is int:
            return request.answer(fault, headers={"Retry-After": "0"})
        if fault == "drop request":
            return request.drop()
        body = flipped(request.body, number * 7919) if fault == "flip upload" else request.body
        headers = {name: value for name, value in request.headers.items() if name.lower() != "expect"}
        with closing(http.client.HTTPConnection(self._upstream)) as connection:
            sent = body[: len(body) // 2] if fault == "cut upload" else body
            with suppress(ConnectionError):  # the server has answered without reading it all
                connection.request(request.command, request.path, sent, headers)
            if fault == "cut upload" and body:
                return request.drop()
            response = connection.getresponse()
            data = response.read()
        passed.append(Passed(request.command, unquote(request.path), len(body), response.status, len(data)))
        if fault == "drop answer":
            return request.drop()
        kept = [pair for pair in response.getheaders() if pair[0].lower() not in ("transfer-encoding", "connection")]
        data = flipped(data, number * 7919) if fault == "flip download" else data
        return request.answer(response.status, data, kept, cut_at=len(data) // 2 if fault == "cut answer" else None)

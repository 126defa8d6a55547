"""Run the code of load-check's child process in this one, which spares each case a start of torch."""

from releasebuild.loaders.loading import examine
from releasebuild.loaders.protocol import Request


def findings(folder, **options):
    return [result.name for result in examine(folder, Request(**options)) if result.name != "note"]


def notes(folder, **options):
    """Of a folder that has no finding."""
    results = list(examine(folder, Request(**options)))
    assert {result.name for result in results} == {"note"}, results
    return [result.message for result in results]

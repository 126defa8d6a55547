"""Keeps Dask's log out of a build's output. Whatever fails reaches the user as the build's own error."""

import logging
from contextlib import ExitStack
from importlib import import_module

# Those that Dask gives a level of their own. The others inherit one.
_LOGGERS = ("distributed", "distributed.client", "distributed.gc", "tornado", "tornado.application")


def silence() -> ExitStack:
    """Leaving the result's `with` block undoes it, for a caller of `rb.build` that uses Dask too."""
    import_module("distributed")  # which sets the levels
    undo = ExitStack()
    for logger in map(logging.getLogger, _LOGGERS):
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL + 1)
    return undo

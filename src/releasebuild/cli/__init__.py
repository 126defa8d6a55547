"""The command line.

Each module in `commands` has `EXAMPLE`, `configure(parser)` and `run(args) -> Answer`, and its docstring is its help.
A command raises `ReleaseError` or `OSError` for bad input. `main` alone turns errors into messages and exit codes.
"""

"""The `dslc` command. Each subcommand is a module with `configure(parser)` and `run(arguments) -> int`."""

from dslc.cli.entry import main

__all__ = ["main"]

"""The `clusterd` command. It is also where adapters are wired together."""

import os
import sys

from clusterd.cli import interrupts


def main() -> None:
    with interrupts.abrupt():
        from clusterd.cli.app import app
        from clusterd.cli.exits import WRONG_USE, complain
        from clusterd.cli.stock_flags import FlagError, translate

    try:
        arguments = translate(sys.argv[1:], os.environ, interactive=os.isatty(0))
    except FlagError as error:
        complain(error)
        sys.exit(WRONG_USE)
    try:
        app(args=arguments, prog_name="clusterd")
    finally:
        interrupts.make_abrupt()

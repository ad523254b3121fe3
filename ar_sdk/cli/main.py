"""Parses the command line, and turns failures into one line and an exit status."""

import argparse
import re
import signal
import sys
from collections.abc import Sequence

from ar_sdk import __version__, require_opencv
from ar_sdk.core.extras import naming_extra

COMMAND_EXTRAS = {"segment": "precise", "label": "precise", "train": "train", "fit-guard": "train"}


def build_parser() -> argparse.ArgumentParser:
    require_opencv()
    from ar_sdk.cli import bench, demo, evaluate, export, fill, hosts, refine, segment, track, train

    parser = argparse.ArgumentParser(prog="ar-sdk", description="Makes any object tracker precise.")
    parser.add_argument("--version", action="version", version=f"ar-sdk {__version__}")
    commands = parser.add_subparsers(required=True, dest="command", metavar="COMMAND")
    for module in (demo, track, refine, fill, segment, evaluate, hosts, train, export, bench):
        module.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    # argparse would take the box -5,10,40,40 for an option.
    words = [" " + word if re.match(r"-[\d.]+,", word) else word for word in (sys.argv[1:] if argv is None else argv)]
    # `kill` and a closed terminal tidy up as Ctrl-C does. A signal that is ignored, as under nohup, stays so.
    stops = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    previous = {
        each: signal.signal(each, signal.default_int_handler)
        for each in stops
        if signal.getsignal(each) != signal.SIG_IGN
    }
    try:
        arguments = build_parser().parse_args(words)
        with naming_extra(COMMAND_EXTRAS.get(arguments.command, "torch")):
            return arguments.run(arguments) or 0
    except (OSError, ValueError, ImportError, KeyboardInterrupt) as error:
        stopped = isinstance(error, KeyboardInterrupt)
        print("ar-sdk:", "Interrupted." if stopped else error, *getattr(error, "__notes__", ()), file=sys.stderr)
        return 130 if stopped else 1
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)

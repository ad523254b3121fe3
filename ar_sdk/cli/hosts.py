"""`ar-sdk pytracking` and `ar-sdk vot`."""

import argparse
import subprocess
import sys
from pathlib import Path

from ar_sdk.adapters.pytracking import dropin
from ar_sdk.adapters.pytracking.fixes import check_root
from ar_sdk.adapters.vot import serve
from ar_sdk.cli import options


def register(commands: options.Commands) -> None:
    parser = commands.add_parser("vot", help="serve a tracker to vot-toolkit, as the command in trackers.ini")
    parser.add_argument("--masks", action="store_true", help="report masks, and not boxes")
    options.add_tracker(parser)
    options.add_model(parser)
    parser.set_defaults(run=lambda arguments: serve(lambda: options.make_tracker(arguments), arguments.masks))

    actions = commands.add_parser("pytracking", help="refine a pytracking clone's trackers").add_subparsers(
        required=True
    )
    for action, summary in (
        (install, "add the refined trackers ar_dimp, ar_atom and ar_eco"),
        (uninstall, "remove the refined trackers"),
        (run, "run one of its scripts, with the fixes for today's torch and for a CPU"),
    ):
        parser = actions.add_parser(action.__name__, help=summary)
        parser.add_argument("root", type=Path, metavar="ROOT", help="the clone, which holds pytracking/ and ltr/")
        parser.set_defaults(run=action)
    parser.add_argument("--refine", action="store_true", help="before ROOT: read dimp as ar_dimp, and so on")
    parser.add_argument("script", type=Path, metavar="SCRIPT", help="such as run_tracker.py")
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="...", help="the script's own arguments")


def install(arguments: argparse.Namespace) -> None:
    names = dropin.install(arguments.root)
    print(f"Added {', '.join(names)}. They take the originals' parameter files, as in:")
    print(f"  ar-sdk pytracking run {arguments.root} run_tracker.py ar_dimp dimp50 --dataset_name otb")


def uninstall(arguments: argparse.Namespace) -> None:
    dropin.uninstall(arguments.root)
    print("Removed the refined trackers. Their results are untouched.")


def run(arguments: argparse.Namespace) -> int:
    root = check_root(arguments.root)
    script = arguments.script if arguments.script.is_file() else root / "pytracking" / arguments.script
    if not script.is_file():
        raise FileNotFoundError(f"There is no script {arguments.script}, here or in {root / 'pytracking'}.")
    if arguments.refine and not any(root.glob(f"pytracking/tracker/{dropin.PREFIX}*/__init__.py")):
        raise FileNotFoundError(f"--refine needs the refined trackers: run `ar-sdk pytracking install {root}` first.")
    launcher = [sys.executable, "-m", "ar_sdk.adapters.pytracking.launcher", str(root), str(arguments.refine)]
    return subprocess.call([*launcher, str(script), *arguments.rest])

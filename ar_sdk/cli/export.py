"""`ar-sdk export`."""

import argparse
from pathlib import Path

from ar_sdk.cli.options import Commands
from ar_sdk.io.atomic import replacing
from ar_sdk.io.outputs import refuse_overlap
from ar_sdk.models.registry import DEFAULT_MODEL
from ar_sdk.models.weight_files import find_weights


def register(commands: Commands) -> None:
    parser = commands.add_parser("export", help="write the network as one ONNX file")
    parser.add_argument("--model", default=DEFAULT_MODEL, help=f"{DEFAULT_MODEL} (the default), or a weight file")
    parser.add_argument("--out", type=Path, default=Path("ar-sdk.onnx"), help="default: ar-sdk.onnx")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from ar_sdk.export.graphs import export_whole
    from ar_sdk.networks.storage import load_network

    weights = find_weights(arguments.model)
    refuse_overlap([weights], [arguments.out])
    model = export_whole(load_network(weights))
    with replacing(arguments.out) as temporary:
        temporary.write_bytes(model.SerializeToString())
    print(f"Wrote {arguments.out}")

"""Serve nexdenoise through MONAI Label, on 127.0.0.1. `make label` sets up its environment and runs this."""

import argparse
import sys
from pathlib import Path

from nexdenoise.errors import Refusal
from nexdenoise.integrations.label.server import serve

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--port", type=int, default=8000, help="default: 8000")
    parser.add_argument("--studies", type=Path, metavar="DIR", help="scans that clients can name instead of posting")
    parser.add_argument("--model", metavar="NAME_OR_FILE", help="'large', 'paper' or your own weights")
    parser.add_argument("--device", metavar="D", help="such as cpu or cuda:0 (default: a GPU if there is one)")
    try:
        serve(**vars(parser.parse_args()))
    except Refusal as refusal:
        sys.exit(f"nexdenoise: {refusal}")

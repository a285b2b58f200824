"""Train a classifier. The same as `headway train`; see `python train.py --help`."""

import sys

from lightning_app.cli import run_and_exit

if __name__ == "__main__":
    run_and_exit(["train", *sys.argv[1:]])

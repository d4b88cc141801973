"""`python -m mjx_gauge.stress` is `mjx-gauge stress`."""

import sys

from mjx_gauge.cli.main import console

if __name__ == "__main__":
    console(["stress", *sys.argv[1:]])

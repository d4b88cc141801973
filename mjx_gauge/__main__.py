"""`python -m mjx_gauge` is `mjx-gauge`."""

from mjx_gauge.cli.main import console

if __name__ == "__main__":
    console()

"""python -m kws_jax is the kws-jax command."""

import sys

from kws_jax import cli

if __name__ == "__main__":
    sys.exit(cli.main())

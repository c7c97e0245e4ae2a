"""python -m kws_jax.main --config=FILE[:PRESET] [--workdir=DIR] [--config.KEY=VALUE ...]"""

import sys

from kws_jax import cli

if __name__ == "__main__":
    sys.exit(cli.main(["train", *sys.argv[1:]]))

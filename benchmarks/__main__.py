"""Times kws_jax beside PyTorch and librosa, and prints Markdown tables.

python -m benchmarks [steps] [inference] [representations] [--job CONFIG[+KEY=VALUE][+seconds=S]]
python -m benchmarks interfaces --detector RUN --recogniser RUN [--padding-of CORPUS]
"""

import argparse
import os
from collections.abc import Iterable

_BESIDE_PEERS = "steps", "inference", "representations"


def _print_table(rows: Iterable[dict]) -> None:
    for index, row in enumerate(rows):
        if not index:
            print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        print("|", " | ".join(row.values()), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", None, __doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"default: {', '.join(_BESIDE_PEERS)}")
    parser.add_argument(
        "--job", action="append", help="in place of the usual ones; may be repeated"
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--eager-only", action="store_true", help="a quick look: no torch.compile")
    parser.add_argument("--only", action="append", metavar="TEXT", help="in an interface's title")
    parser.add_argument("--detector", metavar="RUN")
    parser.add_argument("--recogniser", metavar="RUN", help="with a language model")
    parser.add_argument("--padding-of", default="", metavar="CORPUS", help="default: the run's")
    arguments = parser.parse_args()
    parts = arguments.parts or _BESIDE_PEERS
    if unknown := set(parts) - {*_BESIDE_PEERS, "interfaces"}:
        parser.error(f"there is no part {unknown.pop()}")
    if "interfaces" in parts and not (arguments.detector and arguments.recogniser):
        parser.error("interfaces needs --detector and --recogniser")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes share a GPU.

    for part in parts:
        print(f"\n## {part}\n")
        if part == "interfaces":
            from benchmarks.interfaces import measure

            runs = arguments.detector, arguments.recogniser
            _print_table(measure(*runs, arguments.padding_of, arguments.only))
        elif part == "representations":
            from benchmarks import representations

            _print_table(representations.compare(arguments.rounds))
        else:
            from benchmarks import networks

            jobs = arguments.job or (networks.STEPS if part == "steps" else networks.INFERENCE)
            options = arguments.rounds, not arguments.eager_only
            _print_table(networks.compare(jobs, part == "steps", *options))


if __name__ == "__main__":
    main()

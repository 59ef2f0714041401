"""Writes BF16 checkpoints with random weights at the shapes of published models, for measuring speed and memory.

python bench/random_models.py FOLDER [dolphin] [kai]
"""

import argparse
from pathlib import Path

from support.random_checkpoints import CONFIGS, write_checkpoint


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets a subfolder for each model")
    parser.add_argument("names", nargs="*", metavar="name", help=f"of {', '.join(CONFIGS)} (default: all)")
    args = parser.parse_args()
    if unknown := set(args.names) - set(CONFIGS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    for name in args.names or CONFIGS:
        write_checkpoint(args.folder / name, CONFIGS[name])
        print(args.folder / name)


if __name__ == "__main__":
    main()

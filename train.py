"""Train an agent: the same as `rmworld train`. See `python train.py --help`."""

import sys

from rmworld_gym.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])

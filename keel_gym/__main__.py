"""`python -m keel_gym` is the `keel-gym` command."""

import sys

from keel_gym.cli import main

if __name__ == "__main__":
    sys.exit(main())

"""Train a model: python train.py --data your_text.txt"""

import sys

from charrnn.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]], prog="train.py", beside=__file__))

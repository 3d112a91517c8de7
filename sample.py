"""Generate text from a trained model: python sample.py --prime "Once upon" """

import sys

from charrnn.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["sample", *sys.argv[1:]], prog="sample.py", beside=__file__))

"""spark-submit jobs/train.py CORPUS... --out DIR [--config FILE]"""

import sys

from sparkvec.cli import main

main(["train", *sys.argv[1:]])

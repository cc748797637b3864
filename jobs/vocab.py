"""spark-submit jobs/vocab.py CORPUS... --out DIR [--config FILE]"""

import sys

from sparkvec.cli import main

main(["vocab", *sys.argv[1:]])

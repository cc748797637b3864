"""spark-submit jobs/cooccur.py CORPUS... --out DIR [--config FILE]"""

import sys

from sparkvec.cli import main

main(["cooccur", *sys.argv[1:]])

"""spark-submit jobs/evaluate.py MODEL... --out DIR --analogies FILE"""

import sys

from sparkvec.cli import main

main(["evaluate", *sys.argv[1:]])

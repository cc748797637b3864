"""spark-submit jobs/run.py CONF.toml"""

import sys

from sparkvec.cli import main

main(["run", *sys.argv[1:]])

"""PySpark's worker daemon, for a local session that sparkvec starts.

Spark puts a zip of PySpark's source first on `sys.path`, which Python recompiles at every start. This removes it, so
that the installed package and its cached bytecode are used.
"""

import runpy
import sys

for entry in list(sys.path):
    if entry.endswith("/pyspark/python/lib/pyspark.zip") and entry.rsplit("/", 4)[0] in sys.path:
        sys.path.remove(entry)
runpy.run_module("pyspark.daemon", run_name="__main__", alter_sys=True)

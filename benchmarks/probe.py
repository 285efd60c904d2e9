"""Runs one flow, and prints its seconds and this process's peak memory."""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from timv import flows
from timv.flows import demo

if __name__ == "__main__":
    flow, path, options = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        flows.run(demo.set_up(Path(folder)))  # start-up: this loads the libraries and the kernels
    start = time.perf_counter()
    getattr(flows, flow)(path, **json.loads(options))
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(json.dumps({"seconds": seconds, "peak GB": peak}))

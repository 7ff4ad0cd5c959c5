"""Speed and memory on a real broker. docs/benchmarks.md gives the method and the results."""

import os

# As the worker does, before numpy loads: idle BLAS threads spin, and would count as work.
os.environ.setdefault("OMP_NUM_THREADS", "1")

"""The commands. Each imports what it needs only when it runs, to start quickly."""

import os

# Our matrices are small, and idle BLAS threads spin on the core that reads the log.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

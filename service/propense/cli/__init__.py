"""The commands. Each imports what it needs only when it runs, to start quickly."""

import atexit
import gc
import os

# Our matrices are small, and idle BLAS threads spin on the core that reads the log.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Collecting the libraries' objects at exit would take a fifth of a short command's time.
atexit.register(gc.freeze)

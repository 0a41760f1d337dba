"""Runs the child that its argument names, with no collections while that imports its modules."""

import gc
import runpy
import sys

if __name__ == "__main__":
    gc.disable()  # until `settings_from_supervisor`. It saves a fifth of the time to start.
    runpy.run_module(sys.argv[1], run_name="__main__", alter_sys=True)

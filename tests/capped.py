"""Analyses each file that standard input names, in a process of its own with bounded memory and time.

Each process is a fork of this one, so pandas is imported once. It writes to FILE.out and FILE.err, and its exit code is
printed here.
"""

import gc
import os
import resource
import signal
import sys
from importlib import import_module

MEMORY_BYTES, SECONDS = 1 << 30, 60

# Before the imports: with no cap, Arrow reserves a gigabyte as it loads.
resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
gc.disable()
import_module("profadvisor.api")
main = import_module("profadvisor.cli").main
import_module("profadvisor.engine.rulebook").load()
gc.freeze()
gc.enable()

for path in map(str.strip, sys.stdin):
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    for descriptor, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(path + suffix, os.O_WRONLY | os.O_CREAT), descriptor)
    signal.alarm(SECONDS)
    main(["analyze", path])  # which exits

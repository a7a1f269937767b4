"""Keeps the threads that compile from parsing Python at the same time."""

from dslc.threads import fork_waiting_lock

# Older patch releases of CPython 3.11 and 3.12 share one depth counter among all calls of `ast.parse`, and raise
# SystemError if a garbage collection lets a second thread into it (cpython#106905). Both toolchains call it.
PARSING = fork_waiting_lock()

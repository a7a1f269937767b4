"""What both toolchains need of the Python that they parse."""

import inspect
import linecache
from types import CodeType

from dslc.cache import cache_key
from dslc.threads import fork_waiting_lock

# Older patch releases of CPython 3.11 and 3.12 share one depth counter among all calls of `ast.parse`, and raise
# SystemError if a garbage collection lets a second thread into it (cpython#106905). Both toolchains call it.
PARSING = fork_waiting_lock()


def readable_code(text: str) -> CodeType:
    """Compiles `text` so that `inspect` can read it back, as both backends do with the functions that they decorate."""
    file = f"<dslc {cache_key(text)}>"
    linecache.cache[file] = (len(text), None, f"{text}\n".splitlines(keepends=True), file)
    inspect.modulesbyfile[file] = __name__  # or it would resolve the path of every loaded module, looking for this one
    return compile(text, file, "exec", dont_inherit=True)

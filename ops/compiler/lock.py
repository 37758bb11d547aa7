"""The lock that is held to call LLVM, or to register code.

A fork waits for it. Otherwise the child could find a job half done, and llvmlite's own lock held by
a thread that it doesn't have.
"""

import os
import threading
from typing import Final

LOCK: Final = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )

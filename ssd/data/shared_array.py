"""Bytes that processes share through a mapped file, whether they were forked, spawned or started apart."""

import ctypes
import math
import os
import sys
import tempfile
import weakref
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

_CLOSE_ON_EXEC = 1  # memfd_create's flag


class SharedArray:
    """A uint8 array that lasts as long as this object. A pickled copy holds no values, and maps the same file."""

    def __init__(self, *shape: int) -> None:
        """Raises OSError where the system has no room."""
        self.shape = shape
        self._path = self._new_file()
        os.truncate(self._path, math.prod(shape))

    @cached_property
    def values(self) -> np.ndarray:
        return np.asarray(np.memmap(self._path, np.uint8, "r+", shape=self.shape))

    def __getstate__(self) -> dict[str, Any]:
        return {"shape": self.shape, "_path": self._path}

    def _new_file(self) -> Path:
        if sys.platform == "linux":  # in memory, outside /dev/shm's limit, and gone even if the process is killed
            libc = ctypes.CDLL(None, use_errno=True)  # conda's Python is built without os.memfd_create
            descriptor = libc.memfd_create(b"ssd", _CLOSE_ON_EXEC)
            if descriptor < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            weakref.finalize(self, os.close, descriptor)
            return Path(f"/proc/{os.getpid()}/fd/{descriptor}")
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        weakref.finalize(self, folder.cleanup)
        path = Path(folder.name, "values")
        path.touch()
        return path

"""Stops a forked child from using its parent's objects, whose threads do not survive a fork."""

import os
from typing import Generic, TypeVar

from .errors import InvalidArgumentError

Native = TypeVar("Native")


class ProcessLocal(Generic[Native]):
    """A base class whose `_native` can be read only in the process that set it."""

    @property
    def _native(self) -> Native:
        if self._pid != os.getpid():
            raise InvalidArgumentError(
                f"this {type(self).__name__} was made before a fork, and only the parent can use "
                "it: make a new one in the child"
            )
        return self._own_native

    @_native.setter
    def _native(self, native: Native) -> None:
        self._own_native, self._pid = native, os.getpid()

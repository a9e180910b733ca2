"""Refuses objects in a forked child, which has none of the threads that they rely on."""

import os
from typing import Generic, TypeVar

from .errors import InvalidArgumentError

Native = TypeVar("Native")


class ProcessLocal(Generic[Native]):
    """Gives `_native` only to the process that set it."""

    @property
    def _native(self) -> Native:
        if self._process != os.getpid():
            raise InvalidArgumentError(
                f"this {type(self).__name__} was made before a fork, and only the parent can use "
                "it: make a new one in the child"
            )
        return self._own_native

    @_native.setter
    def _native(self, native: Native) -> None:
        self._own_native, self._process = native, os.getpid()

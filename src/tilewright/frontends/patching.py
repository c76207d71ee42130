"""Changes to other libraries that last for one block."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any


class Patches(ExitStack):
    def set(self, owner: Any, name: str, value: Any) -> None:
        """Set an attribute of a module, class or object until the block ends."""
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, value)

"""Changes to other libraries that last for one block."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Patches(ExitStack):
    def set(self, owner: Any, name: str, value: Any) -> None:
        """Set an attribute of a module, class or object until the block ends."""
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, value)

    def once_imported(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        """Patch a module now if it is loaded, or else as soon as something in the block imports it."""
        if (module := sys.modules.get(name)) is not None:
            patch(module)
            return
        watcher = _ImportWatcher(name, patch)
        sys.meta_path.insert(0, watcher)
        self.callback(sys.meta_path.remove, watcher)


class _ImportWatcher:
    def __init__(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        self.name, self.patch, self.searching = name, patch, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                if self in sys.meta_path:
                    self.patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec

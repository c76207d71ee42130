"""Pipes: rings of slots in local buffers, from one writer to one or more readers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from triton.language import core

from tilewright.diagnostics import suggest
from tilewright.tle.buffers import Buffer, allocate, as_buffer
from tilewright.tle.values import Composite, builtin, index, mark, plain, require


@dataclass(frozen=True)
class Fields(Composite):
    """Buffers by name."""

    names: tuple[str, ...]
    buffers: Any

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("names", ()):
            raise AttributeError(f"the pipe has no field `{name}`")
        return self.buffers[self.names.index(name)]


@dataclass(frozen=True)
class Ready(Composite):
    slot: Fields
    is_closed: Any


@dataclass(frozen=True)
class Pipe(Composite):
    fields: Fields
    closed: Buffer
    """For each slot, whether it holds the pipe's end. This buffer also stands for the pipe in the IR."""
    readers: tuple[str | None, ...]

    def writer(self) -> Writer:
        return Writer(self)

    def reader(self, name: Any = None, fields: Any = None) -> Reader:
        name, wanted = plain(name), plain(fields) or self.fields.names
        require(name in self.readers, f"the pipe has no reader `{name}`", suggest(str(name), map(str, self.readers)))
        chosen = Fields(wanted, core.tuple([getattr(self.fields, field) for field in wanted]))
        return Reader(replace(self, fields=chosen), self.readers.index(name))

    def step(self, semantic: Any, action: str, iteration: Any, reader: int = 0) -> None:
        operands = [self.closed.first, index(semantic, iteration, "the iteration")]
        mark(semantic, "pipe", operands, action=action, reader=reader, readers=len(self.readers))

    def stage(self, semantic: Any, iteration: Any) -> Any:
        return semantic.mod(index(semantic, iteration, "the iteration"), self.closed.shape[0])

    def slot(self, semantic: Any, iteration: Any) -> Fields:
        stage = self.stage(semantic, iteration)
        return Fields(self.fields.names, core.tuple([buffer.slot(stage, semantic) for buffer in self.fields.buffers]))

    def flag(self, semantic: Any, iteration: Any) -> Any:
        return self.closed.at([self.stage(semantic, iteration)], semantic)


@dataclass(frozen=True)
class Writer(Composite):
    pipe: Pipe

    def acquire(self, iter: Any, _semantic: Any = None) -> Fields:
        self.pipe.step(_semantic, "acquire", iter)
        return self.pipe.slot(_semantic, iter)

    def commit(self, iter: Any, _semantic: Any = None) -> None:
        self._publish(_semantic, iter, is_closed=False)

    def close(self, iter: Any, _semantic: Any = None) -> None:
        self.pipe.step(_semantic, "acquire", iter)
        self._publish(_semantic, iter, is_closed=True)

    def _publish(self, semantic: Any, iteration: Any, *, is_closed: bool) -> None:
        core.store(self.pipe.flag(semantic, iteration), semantic.to_tensor(int(is_closed)), _semantic=semantic)
        self.pipe.step(semantic, "commit", iteration)


@dataclass(frozen=True)
class Reader(Composite):
    pipe: Pipe
    number: int

    def wait(self, iter: Any, _semantic: Any = None) -> Ready:
        self.pipe.step(_semantic, "wait", iter, self.number)
        flag = core.load(self.pipe.flag(_semantic, iter), _semantic=_semantic)
        return Ready(self.pipe.slot(_semantic, iter), _semantic.not_equal(flag, _semantic.to_tensor(0)))

    def release(self, iter: Any, _semantic: Any = None) -> None:
        self.pipe.step(_semantic, "release", iter, self.number)


@builtin
def pipe(
    *,
    capacity: Any,
    scope: Any = "cta",
    name: Any = None,
    readers: Any = None,
    one_shot: Any = False,
    _semantic: Any = None,
    **fields: Any,
) -> Pipe:
    """`one_shot` changes nothing: any pipe may be filled once and waited for many times."""
    capacity = plain(capacity)
    require(plain(scope) == "cta", f"a pipe's scope is `{plain(scope)}`", 'only "cta", one program, is supported')
    for field, buffer in fields.items():
        shape = as_buffer(buffer).shape
        problem = f"the pipe's capacity is {capacity}, and `{field}` has shape {list(shape)}"
        require(len(shape) > 1 and shape[0] == capacity, problem, "allocate each field as [capacity, ...]")
    closed = allocate(_semantic, [capacity], core.int32, layout=(1, 1, 1))
    return Pipe(Fields(tuple(fields), core.tuple(list(fields.values()))), closed, plain(readers) or (None,))

"""Translates a function's operations in order: control flow and arithmetic here, and the rest in `data`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from xdsl.ir import Block, Region, SSAValue

from tilewright.frontends import arith
from tilewright.frontends.mlir import tiles
from tilewright.frontends.mlir.data import Data, Value
from tilewright.frontends.mlir.parsing import Body, Name, Op
from tilewright.frontends.mlir.structured import Generic
from tilewright.frontends.mlir.tiles import Tile
from tilewright.frontends.refusal import Refusal
from tilewright.ir import dialect as tw
from tilewright.ir.builder import constant_of
from tilewright.ir.dialect import shape_of
from tilewright.ir.dtypes import DType

_WRITES = ("memref.store", "memref.copy", "memref.atomic_rmw", "bufferization.materialize_in_destination")
_EQUAL = 0
_AS_SIGNED = {f"arith.{name}ui": f"arith.{name}si" for name in ("div", "rem", "ceildiv")}
"""An index that is read as unsigned is not negative."""


def gathers(parallel: Op, dim: int) -> list[Op]:
    """The `loom.gather`s along one of a parallel loop's dimensions whose results only the first program uses.

    That dimension then runs in order, backwards, so that the first program finds every other's tile.
    """
    body = parallel.regions[0]

    def is_first(test: Op | None) -> bool:
        if test is None or test.name != "arith.cmpi" or test.attributes["predicate"] != _EQUAL:
            return False
        counter, other = test.operands[0], test.operands[1].definer
        is_zero = other is not None and other.name == "arith.constant" and other.attributes["value"] == 0
        return counter is body.args[dim] and is_zero

    guarded = {
        each
        for op in body.ops
        if op.name == "scf.if" and is_first(op.operands[0].definer)
        for each in op.regions[0].walk()
    }
    found = (op for op in body.ops if op.name == "loom.gather" and op.operands[2:] == [body.args[dim]])
    return [op for op in found if len(op.results) == 1 and guarded.issuperset(op.results[0].users)]


def _is_same(a: SSAValue, b: SSAValue) -> bool:
    return a is b or (constant_of(a) is not None and constant_of(a) == constant_of(b))


@dataclass
class Translator(Data):
    symbols: Mapping[str, int] = field(default_factory=dict)
    """The value of each symbolic tile size."""

    def run(self, ops: Sequence[Op]) -> None:
        for op in ops:
            self.build.location = tw.location_attribute(op.location)
            try:
                results = self._translate(op, [self.values[name] for name in op.operands])
            except Refusal as refusal:
                raise refusal.at(op.location) from None
            self.values |= {name: value for name, value in zip(op.results, results, strict=False) if value is not None}

    def _translate(self, op: Op, operands: list[Value]) -> Sequence[Value | None]:
        build, dialect = self.build, op.name.partition(".")[0]
        match op.name:
            case "arith.constant":
                return [self._constant(op)]
            case name if name in arith.OPERATIONS:
                return [self._compute(op, operands)]
            case "linalg.generic":
                return self._generic(op, operands)
            case "linalg.index":
                return []
            case "scf.if":
                return self._if(op) if self.mask is None else self._predicate(op, self.mask)
            case "cf.assert":
                holds = self.scalar(op.operands[0])
                if self.mask and not constant_of(holds):
                    holds = build.apply("select", self.mask, tiles.broadcast(build, holds, shape_of(self.mask)), 1)
                build.require(holds, op.attributes["msg"])
                return []
            case "loom.sym":
                return [build.constant(self.symbols[op.attributes["symbol_ref"]], DType.I32)]
            case "loom.broadcast" if operands and isinstance(operands[0], Tile) and "dim" in op.attributes:
                return [self._widen(operands[0], op.attributes["dim"], len(op.results[0].shape or ()))]
            case "loom.gather" if op.results and op.results[0] in self.cells:
                return [self._gather(op, self.read(operands[0]), self.scalar(op.operands[2]))]
            case "scf.for" | "scf.parallel" | "scf.while" if self.mask is not None:
                raise Refusal("a loop inside a `linalg.generic`", "make it one of the operation's own loops")
            case "scf.for" if "unsignedCmp" in op.attributes:
                raise Refusal("an `scf.for unsigned`", "extend its bounds to a wider type, and leave out `unsigned`")
            case "scf.for":
                bounds = [self.scalar(name) for name in op.operands[:3]]
                return self._for(bounds, operands[3:], lambda *arguments: self._enter(op.regions[0], arguments))
            case "scf.parallel":
                self.sequence(op, [])
                return []
            case "scf.while":
                return self._while(op, operands)
            case _ if dialect in ("memref", "tensor", "bufferization"):
                return [self.translate_data(op, operands)]
        raise Refusal(f"`{op.name}`", "docs/mlir.md lists the operations that are")

    def _constant(self, op: Op) -> Value:
        number, result = op.attributes["value"], op.results[0]
        if isinstance(number, str):
            if all(user.name == "tensor.reshape" and user.operands[0] is not result for user in result.users):
                return self.build.constant(0, DType.I32)  # The reshape's own type says the same.
            raise Refusal("a constant tensor of differing values", "pass it as an argument")
        if not result.dtype.is_float:
            if result.type == "index" and number != DType.I32.wrapped(number):
                raise Refusal("an index beyond 32 bits", "use `i64`")
            number = result.dtype.wrapped(number)
        value = self.build.constant(number, result.dtype, result.shape or ())
        return tiles.whole(self.build, value) if result.kind else value

    def _compute(self, op: Op, operands: list[Value]) -> Value:
        if op.results[0].kind == "memref":
            raise Refusal("choosing between memrefs", "choose between their offsets, or between tensors")
        inputs = [self.read(operand) for operand in operands]
        shapes = [shape_of(tile.value) for tile in inputs if shape_of(tile.value)]
        shape = [max(sizes) for sizes in zip(*shapes, strict=True)]
        name, result = op.name, op.results[0]
        if result.type == "index":
            name = _AS_SIGNED.get(name, name)
        alike = [tiles.broadcast(self.build, tile.value, shape) for tile in inputs]
        value = arith.compute(self.build, name, alike, result.dtype, op.attributes)
        sizes = inputs[-1].sizes
        if name == "arith.select" and not op.operands[0].kind:  # Only here may the operands' sizes differ.
            pairs = zip(inputs[1].sizes, sizes, strict=True)
            sizes = tuple(a if _is_same(a, b) else self.build.apply("select", inputs[0].value, a, b) for a, b in pairs)
        return Tile(value, sizes) if result.kind else value

    def _widen(self, tile: Tile, dim: int, rank: int) -> Tile:
        """The broadcast's own operands need not say how far it goes, so it is left to whatever uses the tile."""
        shape = shape_of(tile.value)
        if len(shape) == rank:
            return tile
        sizes = (*tile.sizes[:dim], self.build.constant(1, DType.I32), *tile.sizes[dim:])
        dims = [each + (each >= dim) for each in range(len(shape))]
        return Tile(self.build.rearrange(tile.value, dims, (*shape[:dim], 1, *shape[dim:])), sizes)

    def _generic(self, op: Op, operands: list[Value]) -> Sequence[Value | None]:
        def run_body(ops: Sequence[Op], known: dict[Name, SSAValue], mask: SSAValue) -> Callable[[Name], SSAValue]:
            self.values |= known
            self.mask = mask
            self.run(ops)
            self.mask, self.build.location = None, tw.location_attribute(op.location)
            return self.scalar

        outputs = op.groups[1]
        wanted = [bool(result.users) for result in op.results] or [True] * len(outputs)
        results = Generic(self.build, op, [self.read(operand) for operand in operands], run_body).results(wanted)
        for name, result in zip(outputs, results, strict=True):
            if result and name.kind == "memref":
                self.write(self.values[name], result)
        return results

    def _enter(self, body: Body, arguments: Sequence[Value]) -> list[Value]:
        self.values.update(zip(body.args, arguments, strict=True))
        self.run(body.ops[:-1])
        return [self.values[name] for name in body.yields]

    def _predicate(self, op: Op, mask: SSAValue) -> list[Value]:
        build, shape, sides = self.build, shape_of(mask), []
        condition = tiles.broadcast(build, self.scalar(op.operands[0]), shape)
        for body, holds in zip(op.regions, (condition, build.apply("xor", condition, 1)), strict=False):
            self.mask = build.apply("and", mask, holds)
            sides.append([tiles.broadcast(build, self.read(value).value, shape) for value in self._enter(body, [])])
        self.mask = mask
        return [tiles.where(build, condition, *pair) for pair in zip(*sides, strict=True)]

    def _pack(self, values: Sequence[Value], cells: Sequence[Name], like: Sequence[SSAValue] = ()) -> list[SSAValue]:
        """What a region hands on: its own values, and then the contents of the local memrefs."""
        if not all(isinstance(value, SSAValue | Tile) for value in values):
            raise Refusal("a memref that a loop or a branch hands on", "hand on its offset, or a tensor")
        packed = [self.read(value).value for value in values] + [self.cells[cell].value for cell in cells]
        for place, model in enumerate(like):
            packed[place] = tiles.broadcast(self.build, packed[place], shape_of(model))
        return packed

    def _unpack(self, packed: Sequence[SSAValue], like: Sequence[Value], cells: Sequence[Name]) -> list[Value]:
        for cell, value in zip(cells, packed[len(like) :], strict=True):
            self.cells[cell] = replace(self.cells[cell], value=value)
        return [
            replace(old, value=new) if isinstance(old, Tile) else new for old, new in zip(like, packed, strict=False)
        ]

    def _same_sizes(self, following: Sequence[Value], initial: Sequence[Value]) -> Sequence[Value]:
        """A loop carries only its tiles' elements. One that `loom.broadcast` left narrow takes the sizes it meets."""
        for new, old in zip(following, initial, strict=True):
            if isinstance(new, Tile) and isinstance(old, Tile):
                for size, before, extent in zip(new.sizes, old.sizes, shape_of(new.value), strict=True):
                    if extent > 1 and not _is_same(size, before):
                        self.build.require(self.build.apply("eq", size, before), "a loop's tensors keep their sizes")
        return following

    def _for(
        self, bounds: Sequence[SSAValue], initial: Sequence[Value], body: Callable[..., Sequence[Value]]
    ) -> list[Value]:
        cells = list(self.cells)
        first = self._pack(initial, cells)
        block = Block(arg_types=[value.type for value in (bounds[0], *first)])
        with self.build.inside(block):
            yielded = body(block.args[0], *self._unpack(block.args[1:], initial, cells))
            following = self._pack(self._same_sizes(yielded, initial), cells, first)
            self.build.insert(tw.YieldOp(following))
        outputs: list[SSAValue] = list(
            self.build.insert(tw.ForOp(bounds[0], bounds[1], bounds[2], first, Region(block))).outputs
        )
        for place, carried in enumerate(block.args[1:]):
            if following[place] is carried:
                carried.replace_all_uses_with(first[place])
                outputs[place] = first[place]
        self.cells = {cell: self.cells[cell] for cell in cells}
        return self._unpack(outputs, initial, cells)

    def sequence(self, op: Op, counters: Sequence[SSAValue]) -> Sequence[Value]:
        """An `scf.parallel`, with its leading counters given, as a nest of loops over the others."""
        if op.results:
            raise Refusal("a parallel loop with a reduction", "use `scf.for`, or `memref.atomic_rmw`").at(op.location)
        if len(counters) == len(op.regions[0].args):
            return self._enter(op.regions[0], counters)
        bounds = [self.scalar(names[len(counters)]) for names in op.groups[:3]]
        for gather in gathers(op, len(counters)):
            blank = self.read(self._on_demand(gather.operands[1], op))
            self.cells[gather.results[0]] = blank
            if [constant_of(bound) for bound in bounds] != [0, shape_of(blank.value)[0], 1]:
                raise Refusal("this `loom.gather`", "give its result a tile for each program").at(gather.location)
        if gathers(op, len(counters)):
            last = self.build.apply("sub", bounds[1], 1)
            return self._for(
                bounds, [], lambda trip: self.sequence(op, [*counters, self.build.apply("sub", last, trip)])
            )
        return self._for(bounds, [], lambda counter: self.sequence(op, [*counters, counter]))

    def _on_demand(self, name: Name, loop: Op) -> Value:
        """A value from inside a loop, computed ahead of it."""
        if name.definer is None and name not in self.values:
            raise Refusal("a `loom.gather` whose size varies", "give it fixed sizes").at(loop.location)
        if name.definer and name.definer in loop.regions[0].ops:
            for operand in name.definer.operands:
                self._on_demand(operand, loop)
            self.run([name.definer])
        return self.values[name]

    def _gather(self, op: Op, tile: Tile, place: SSAValue) -> Tile:
        build, gathered = self.build, self.cells[op.results[0]]
        shape = shape_of(gathered.value)
        chosen = build.apply("eq", build.iota(shape), build.splat(place, shape))
        value = build.rearrange(tiles.broadcast(build, tile.value, shape[1:]), range(1, len(shape)), shape)
        self.cells[op.results[0]] = replace(gathered, value=build.apply("select", chosen, value, gathered.value))
        return self.cells[op.results[0]]

    def _while(self, op: Op, initial: list[Value]) -> list[Value]:
        """The test has no effects, so the body and the code after the loop each compute what it would hand them."""
        before, after = op.regions
        if any(each.name in _WRITES or (each.name == "linalg.generic" and not each.results) for each in before.walk()):
            raise Refusal("an `scf.while` whose test writes to memory", "write in the `do` region")
        cells = list(self.cells)
        first = self._pack(initial, cells)

        def tested(carried: Sequence[SSAValue]) -> list[Value]:
            return self._enter(before, self._unpack(carried, initial, cells))

        test, body = (Block(arg_types=[value.type for value in first]) for _ in range(2))
        with self.build.inside(test):
            self.build.insert(tw.YieldOp(self._pack(tested(test.args)[:1], [])))
        with self.build.inside(body):
            yielded = self._enter(after, tested(body.args)[1:])
            self.build.insert(tw.YieldOp(self._pack(self._same_sizes(yielded, initial), cells, first)))
        self.cells = {cell: self.cells[cell] for cell in cells}
        return tested(self.build.insert(tw.WhileOp(first, Region(test), Region(body))).outputs)[1:]

    def _if(self, op: Op) -> list[Value]:
        condition, before, blocks = self.scalar(op.operands[0]), dict(self.cells), [Block(), Block()]
        if (known := constant_of(condition)) is not None:
            return self._enter(op.regions[not known], []) if known or len(op.regions) > 1 else []
        packed: list[SSAValue] = []
        for side, block in enumerate(blocks):
            with self.build.inside(block):
                values = self._enter(op.regions[side], []) if side < len(op.regions) else []
                if not all(value.is_whole for value in values if isinstance(value, Tile)):
                    raise Refusal("a branch that yields a tile whose size varies", "store the tile inside the branch")
                packed = self._pack(values, list(before), packed)
                self.build.insert(tw.YieldOp(packed))
            self.cells = dict(before)
        branch = self.build.insert(tw.IfOp(condition, [value.type for value in packed], *map(Region, blocks)))
        values = [tiles.whole(self.build, value.value) if isinstance(value, Tile) else value for value in values]
        return self._unpack(branch.outputs, values, list(before))

"""Runs the Gluon that we write on NumPy, with partitions as threads. It knows nothing of layouts.

An asynchronous copy spoils its slot when it starts and fills it only when it is waited for, so a wait that is missing,
or that comes a stage early, changes the result.
"""

import ast
import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np

TYPES = {name: np.dtype(name) for kind in ("int", "uint") for name in (f"{kind}{bits}" for bits in (8, 16, 32, 64))}
TYPES |= {name: np.dtype(name) for name in ("float16", "float32", "float64")}
TYPES |= {"int1": np.dtype(bool), "bfloat16": np.dtype(ml_dtypes.bfloat16)}


class Tile(np.ndarray):
    def to(self, dtype, bitcast=False):
        return self.view(dtype) if bitcast else self.astype(dtype)

    def broadcast_to(self, shape):
        return tile(np.broadcast_to(self, shape))

    def __array_wrap__(self, array, context=None, return_scalar=False):
        return tile(array)

    def __mod__(self, other):
        return np.fmod(self, other)

    def __floordiv__(self, other):
        return np.floor_divide(self - self % other, other)


def tile(value, dtype=None):
    return np.asarray(value, dtype).view(Tile)


class Pointer:
    def __init__(self, data, offsets=0):
        self.data, self.offsets = data, np.asarray(offsets)

    def __add__(self, offsets):
        return Pointer(self.data, self.offsets + offsets)

    def load(self, mask, other=0):
        return tile(np.where(mask, self.data[np.where(mask, self.offsets, 0)], other), self.data.dtype)

    def store(self, value, mask):
        offsets, value, mask = np.broadcast_arrays(self.offsets, value, mask)
        self.data[offsets[mask]] = value[mask]

    def update(self, function, value, mask):
        found = np.zeros(np.shape(value), self.data.dtype)
        for at in (at for at in np.ndindex(found.shape) if mask[at]):
            found[at] = self.data[self.offsets[at]]
            self.data[self.offsets[at]] = function(found[at], value[at])
        return tile(found)


class Shared:
    def __init__(self, data):
        self.data = data

    def index(self, slot):
        assert 0 <= slot < len(self.data)
        return Shared(self.data[int(slot)])

    def load(self, layout=None):
        return tile(self.data.copy())

    def store(self, value):
        self.data[...] = value

    def gather(self, places, axis):
        return tile(self.data[places])

    def scatter(self, value, places, axis):
        self.data[places] = value

    def atomic_scatter_add(self, value, places, axis, mask):
        return Pointer(self.data, places).update(np.add, value, mask)


class Barriers:
    """An mbarrier is a count of arrivals, and copies that land when it is next waited for."""

    def __init__(self):
        self.changed, self.state = threading.Condition(), {}

    def of(self, barrier):
        return self.state[barrier.data.ctypes.data]

    def init(self, barrier, count):
        self.state[barrier.data.ctypes.data] = SimpleNamespace(count=count, arrivals=0, copies=[])

    def invalidate(self, barrier):
        assert not self.state.pop(barrier.data.ctypes.data).copies

    def expect(self, barrier, size, pred):
        self.of(barrier).size = size

    def arrive(self, barrier):
        with self.changed:
            self.of(barrier).arrivals += 1
            self.changed.notify_all()

    def wait(self, barrier, phase):
        state = self.of(barrier)
        with self.changed:
            if state.copies and state.arrivals % 2 == phase:
                ((slot, block),), state.copies = state.copies, []
                assert block.nbytes == state.size
                slot.store(block)
                state.arrivals += 1
            assert self.changed.wait_for(lambda: state.arrivals // state.count % 2 != phase, 5), "deadlock"

    def MBarrierLayout(self):
        return None


class Copies(threading.local):
    def __init__(self):
        self.groups = [[]]

    def async_load(self, slot, pointer, mask):
        slot.store(77)
        self.groups[-1].append((slot, pointer.load(mask)))

    def commit_group(self):
        self.groups.append([])

    def wait_group(self, pending):
        while len(self.groups) > pending + 1:
            for slot, value in self.groups.pop(0):
                slot.store(value)


def block(descriptor, corner):
    data, each = descriptor
    places = [first + index for first, index in zip(corner, np.indices(each.buffer.shape), strict=True)]
    inside = np.all([(place >= 0) & (place < size) for place, size in zip(places, each.shape, strict=True)], 0)
    return Pointer(data, sum(place * stride for place, stride in zip(places, each.strides, strict=True))), inside


def scan(inputs, axis, combine, reverse=False):
    steps = list(zip(*(np.moveaxis(each, axis, 0)[:: -1 if reverse else 1] for each in inputs), strict=True))
    totals = steps[:1]
    for step in steps[1:]:
        total = combine(*map(tile, (*totals[-1], *step)))
        totals.append(total if isinstance(total, tuple) else (total,))
    return [tile(np.stack(each[:: -1 if reverse else 1], axis)) for each in zip(*totals, strict=True)]


def specialize(calls, warps, registers):
    with ThreadPoolExecutor(len(calls)) as pool:
        for future in [pool.submit(function, *arguments) for function, arguments in calls]:
            future.result()


def product(lhs, rhs, addend):
    lhs, rhs = (each.load() if isinstance(each, Shared) else each for each in (lhs, rhs))
    return tile(lhs.astype(np.float32) @ rhs.astype(np.float32) + addend)


class Language(SimpleNamespace):
    def __getattr__(self, name):
        """NumPy's function of that name, or nothing for a layout."""
        if name.endswith("Layout") or name in ("constexpr", "barrier"):
            return type("Nothing", (), {"__init__": lambda *_: None, "get_default_for": lambda *_: None})
        function = {"maximum": np.fmax, "minimum": np.fmin, "permute": np.transpose}.get(name) or getattr(np, name)
        return lambda *arguments: tile(function(*arguments))


def emulate(source, launch):
    """Run the launch into its own tensors."""
    program, barriers = [0, 0, 0], Barriers()

    def load_block(descriptor, corner, barrier, slot, pred):
        if pred:
            slot.store(77)
            barriers.of(barrier).copies.append((slot, Pointer.load(*block(descriptor, corner))))

    def store_block(descriptor, corner, slot):
        pointer, inside = block(descriptor, corner)
        pointer.store(slot.load(), inside)

    gl = Language(
        **TYPES,
        program_id=lambda axis: tile(program[axis], np.int32),
        num_programs=lambda axis: tile(launch.grid[axis], np.int32),
        full=lambda shape, value, dtype, layout=None: tile(np.full(shape, value, dtype)),
        arange=lambda start, stop, layout: tile(np.arange(start, stop), np.int32),
        convert_layout=lambda value, layout: value,
        to_tensor=tile,
        load=Pointer.load,
        store=Pointer.store,
        atomic_add=lambda pointer, value, mask: pointer.update(np.add, value, mask),
        allocate_shared_memory=lambda dtype, shape, layout, value=77: Shared(np.full(shape, value, dtype)),
        associative_scan=scan,
        reduce=lambda inputs, axis, combine: [tile(each.take(-1, axis)) for each in scan(inputs, axis, combine)],
        dot_fma=product,
        warp_specialize=specialize,
    )
    scope = {
        "gl": gl,
        "gluon": SimpleNamespace(jit=lambda function=None, **_: function or (lambda function: function)),
        "range": lambda *bounds: map(functools.partial(tile, dtype=bounds[0].dtype), range(*map(int, bounds))),
        "async_copy": Copies(),
        "mbarrier": barriers,
        "tma": SimpleNamespace(async_load=load_block, async_store=store_block, store_wait=lambda *_, **__: None),
        "fence_async_shared": lambda: None,
        **dict.fromkeys(("warpgroup_mma", "mma_v2"), product),
    }
    tree = ast.parse(source.text)
    tree.body = [node for node in tree.body if not isinstance(node, ast.ImportFrom)]
    exec(compile(tree, "kernel.py", "exec"), scope)
    memories = {memory.name: launch.contents(memory) for memory in launch.memories}
    arguments = [*map(Pointer, memories.values()), *(tile(launch.scalars[name]) for name in source.scalars)]
    arguments += [(memories[each.parameter], each) for each in source.descriptors]
    with np.errstate(all="ignore"):
        for program[:] in np.ndindex(launch.grid):
            scope["kernel"](*arguments)

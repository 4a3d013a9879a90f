"""Compile a function of ``lanes`` for the shapes that it meets, and run it on PyTorch's threads."""

import ctypes
import os
from array import array
from collections.abc import Callable, Hashable
from functools import cache, wraps
from itertools import count
from typing import Any

import torch
from llvmlite import binding, ir
from torch import Tensor

from attncore.nn.kernels.lanes import BUILDER, FLOAT, INT, Array, Value, if_above, loop

_TYPES = {torch.float32: FLOAT, torch.int64: INT}
_THREAD_FROM = 2**16  # numbers, for each further thread
_CHUNKS = 32  # for each thread; they take the next one as they finish

# PyTorch's stable C interface. A second pool of threads would fight its own for the cores.
_parallel_for = ctypes.CDLL(
    "torch_cpu" if os.name == "nt" else torch._C.__file__
).torch_parallel_for
_parallel_for.argtypes = [*[ctypes.c_int64] * 3, *[ctypes.c_void_p] * 2]


def kernel(body: Callable[..., None]) -> Callable[..., None]:
    """Turn ``body(row, *arguments)`` into ``call(rows, *arguments)``, which does every row.

    A tensor arrives as an ``Array``, an integer as a ``Value``, and a float or ``None`` as itself.
    Outputs must be contiguous. One thread does the whole of a row, so the result is the same for
    any number of threads.
    """

    @wraps(body)
    def call(rows: int, *arguments: Tensor | float | None) -> None:
        shared, size, alive = array("q", (0, rows, 0)), 0, []
        kinds: list[object] = []
        for each in arguments:
            if isinstance(each, Tensor):
                if not each.is_cpu or not each.data_ptr():
                    each = _stand_in(each)
                alive.append(each := each.contiguous())
                shared.extend((each.data_ptr(), (shape := each.shape)[0]))
                kinds.append((each.dtype, shape[1:]))
                size += each.numel()
            else:
                shared.extend((each if isinstance(each, int) else 0, 0))
                kinds.append(int if isinstance(each, int) else each)
        threads = min(threads_for(size), max(rows, 1))
        shared[2] = rows // (_CHUNKS * threads) + 1
        address, _engine = _compiled(body, *kinds)  # held, in case another thread's is cached
        if _parallel_for(0, threads, 1, address, shared.buffer_info()[0]):
            raise RuntimeError("PyTorch could not start its threads")

    return call


def threads_for(size: int) -> int:
    """How many threads are worth waking for work on that many numbers."""
    return min(torch.get_num_threads(), size // _THREAD_FROM + 1)


def _stand_in(tensor: Tensor) -> Tensor:
    """For a tensor with no memory: an empty one, or a gradient that PyTorch knows to be zero."""
    if not tensor.is_cpu or (tensor.numel() and not tensor._is_zerotensor()):
        raise TypeError(f"expected values on the CPU, not a {tensor.type()} that has none there")
    return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")


@cache
def _compiled(body: Callable[..., None], *kinds: Hashable) -> tuple[int, binding.ExecutionEngine]:
    """The address of the machine code, and the engine that keeps it alive."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    module = binding.parse_assembly(str(_written(body, kinds)), binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    _optimise(module, machine)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine.get_function_address("rows"), engine


def _optimise(module: binding.ModuleRef, machine: binding.TargetMachine) -> None:
    """Keep variables in registers, and tidy the loops. More passes only take longer."""
    passes = binding.create_new_module_pass_manager()
    if hasattr(passes, "add_sroa_pass"):
        passes.add_sroa_pass()
    else:  # llvmlite 0.44, which Colab's numba needs, has that pass only in its older manager
        older = binding.create_module_pass_manager()
        older.add_sroa_pass()
        older.run(module)
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))


def _written(body: Callable[..., None], kinds: tuple[Any, ...]) -> ir.Module:
    """What each thread runs. It gets the next free row, the rows, a chunk's size, and the rest."""
    signature = ir.FunctionType(ir.VoidType(), [INT, INT, INT.as_pointer()])
    function = ir.Function(ir.Module(), signature, "rows")
    BUILDER.set(builder := ir.IRBuilder(function.append_basic_block()))
    shared, arguments = Array(function.args[2], Value(INT(3 + 2 * len(kinds))), ()), []
    for slot, kind in zip(count(3, 2), kinds):  # two slots each: an address, and a length
        if isinstance(kind, tuple):
            address = builder.inttoptr(shared[slot].code(), _TYPES[kind[0]].as_pointer())
            kind = Array(address, shared[slot + 1], kind[1])
        arguments.append(shared[slot] if kind is int else kind)
    rows, chunk = shared[1], shared[2]
    builder.branch(take := function.append_basic_block())
    builder.position_at_end(take)
    first = Value(builder.atomic_rmw("add", function.args[2], chunk.code(), "monotonic"))
    for row in loop(first, if_above(first + chunk, rows, rows, first + chunk)):
        body(row, *arguments)
    done = function.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", first.code(), rows.code()), take, done)
    builder.position_at_end(done)
    builder.ret_void()
    return function.module

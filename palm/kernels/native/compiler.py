"""Turning the loops into one object file, which runs without numba.

Importing numba and loading its own cache costs every process a second and 100 MB, and that cache
misses a change in a function from another file.
"""

import json
import sys
from base64 import b64encode
from collections.abc import Callable, Sequence
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, get_type_hints

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from palm.kernels import loops
from palm.kernels.loops.declare import KERNELS, inline
from palm.kernels.native.processor import target_machine
from palm.kernels.native.signature import HEADER, Parameter

_FRAME = types.CPointer(types.int64)
_WORD = ir.IntType(64)


def compile_loops(machine: Any) -> dict[str, Any]:
    """Each kernel's declarations, and machine code with a `void palm_NAME(frame)` for each."""
    for source in iter_modules(loops.__path__):
        import_module(f"{loops.__name__}.{source.name}")
    declarations = {}
    library = llvm.parse_assembly("")
    library.triple, library.data_layout = machine.triple, str(machine.target_data)
    for function in KERNELS:
        name = function.__name__
        declarations[name] = _declarations(function)
        entry = _entry(function, [Parameter.parse(*item) for item in declarations[name].items()])
        module = llvm.parse_assembly(entry.inspect_llvm())
        module.triple, module.data_layout = library.triple, library.data_layout
        module.get_function(entry.native_name).name = f"palm_{name}"
        library.link_in(module)
    _keep_only(library, [f"palm_{name}" for name in declarations], machine)
    return {"declarations": declarations, "code": b64encode(machine.emit_object(library)).decode()}


def _declarations(function: Callable[..., None]) -> dict[str, str]:
    return {
        name: hint.__metadata__[0] if hasattr(hint, "__metadata__") else hint.__name__
        for name, hint in get_type_hints(function, include_extras=True).items()
        if name not in ("part", "worker", "return")
    }


def _entry(function: Callable[..., None], parameters: Sequence[Parameter]) -> Any:
    """What every thread runs: it takes parts until none is left, so none waits for a slow one."""
    body, unpack = inline(function), _unpacker(parameters)
    leading = 2 if "worker" in function.__annotations__ else 1

    def entry(frame: Any) -> None:
        arguments = unpack(frame)
        worker = _take_ticket(frame, 1)
        part = _take_ticket(frame, 0)
        while part < frame[2]:
            body(*((part, worker)[:leading] + arguments))
            part = _take_ticket(frame, 0)

    entry.__qualname__ = f"enter_{function.__name__}"
    return numba.cfunc(types.void(_FRAME), error_model="numpy")(entry)


@intrinsic
def _take_ticket(_: Any, frame: Any, word: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(values[0], values[1:]), _WORD(1), "monotonic")

    return types.int64(_FRAME, types.int64), generate


def _unpacker(parameters: Sequence[Parameter]) -> Any:
    """The reverse of `Signature.frame`."""
    numbers = {"int": types.int64, "float": types.float64}
    kinds = [
        types.Array(getattr(types, p.dtype), len(p.axes), "C") if p.axes else numbers[p.dtype]
        for p in parameters
    ]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = (builder.load(builder.gep(values[0], [_WORD(i)])) for i in range(HEADER, 1 << 10))
        arguments = []
        for kind in kinds:
            if not isinstance(kind, types.Array):
                arguments.append(builder.bitcast(next(words), context.get_value_type(kind)))
                continue
            array = context.make_array(kind)(context, builder)
            data = builder.inttoptr(next(words), array.data.type)
            shape = [next(words) for _ in range(kind.ndim)]
            strides = [_WORD(kind.dtype.bitwidth // 8)]
            for size in reversed(shape[1:]):
                strides.insert(0, builder.mul(size, strides[0]))
            layout = {"shape": shape, "strides": strides, "itemsize": strides[-1]}
            context.populate_array(array, data=data, meminfo=None, **layout)
            arguments.append(array._getvalue())
        return context.make_tuple(builder, signature.return_type, arguments)

    return intrinsic(
        lambda _, frame: (
            types.Tuple(
                kinds,
            )(_FRAME),
            generate,
        )
    )


def _keep_only(library: Any, names: Sequence[str], machine: Any) -> None:
    """Drop numba's wrappers and error paths, which call into its runtime."""
    for value in [*library.functions, *library.global_variables]:
        if not value.is_declaration and value.name not in names:
            value.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(library, passes)
    needed = [f.name for f in library.functions if f.is_declaration]
    # LLVM would end the process on loading code that needs a missing symbol.
    if missing := [name for name in needed if not name.startswith("llvm.")]:
        raise RuntimeError(f"numba {numba.__version__} left calls to {', '.join(missing)}")


if __name__ == "__main__":
    sys.stdout.write("\n" + json.dumps(compile_loops(target_machine())))

"""This machine's processor, as LLVM sees it."""

from contextlib import suppress
from typing import Any

import llvmlite.binding as llvm


def processor() -> tuple[str, str, str]:
    """The target triple, the processor's name and its features."""
    features = ""
    with suppress(RuntimeError):  # Not every system tells them; the name then implies them.
        features = llvm.get_host_cpu_features().flatten()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = processor()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)

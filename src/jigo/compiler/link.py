"""From LLVM IR to machine code in this process."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence

import llvmlite.binding as llvm

from jigo.compiler.builder import Function, Processor


class MachineCode:
    """Compiled functions. Their memory is released with this object."""

    def __init__(self, text: str, processor: Processor) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = ",".join(f"+{feature}" for feature in sorted(processor.features))
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            cpu=processor.name, features=features, opt=2, jit=True
        )
        # Numba works in LLVM's global context, perhaps on another thread.
        module = llvm.parse_assembly(text, llvm.create_context())
        module.verify()
        # The loops are already fused and vectorised, so a few cheap passes do all that is left.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        # In a reference cycle the context could be freed first, and the engine would then crash.
        weakref.finalize(self, self._engine.close).atexit = False

    def address(self, name: str) -> int:
        return self._engine.get_function_address(name)


# Data reach the code through a pointer, so equal text serves new data of the same shape.
_compile = functools.lru_cache(maxsize=32)(MachineCode)


def link(functions: Sequence[Function]) -> MachineCode:
    """Compile `functions` together, or find them compiled already."""
    declarations = {name: text for f in functions for name, text in f.declarations.items()}
    text = "\n".join([*declarations.values(), *map(str, functions)])
    return _compile(text, functions[0].processor)

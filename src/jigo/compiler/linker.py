"""From LLVM IR to machine code in this process."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import llvmlite.binding as llvm

from jigo.compiler.builder import IRFunction, Processor


def _new_machine(processor: Processor) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # Turning a feature on turns on those that it implies, so the absent ones come last.
    signed = ("+", processor.features), ("-", processor.absent)
    features = ",".join(sign + name for sign, names in signed for name in sorted(names))
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=processor.name, features=features, opt=2, jit=True
    )


# One that has generated code holds a megabyte of tables, so one does that for every kernel.
_generator = functools.cache(_new_machine)


def _object_code(text: str, processor: Processor) -> bytes:
    machine = _generator(processor)
    # Numba works in LLVM's global context, perhaps on another thread.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()
        # The loops are already fused and vectorised, so a few cheap passes do all that is left.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        module.data_layout = str(machine.target_data)
        return machine.emit_object(module)


class MachineCode:
    """Compiled functions. Their memory is released with this object."""

    def __init__(self, text: str, processor: Processor) -> None:
        code = llvm.ObjectFileRef.from_data(_object_code(text, processor))
        # The engine only loads the code, but cannot be made without a module.
        with llvm.create_context() as context, llvm.parse_assembly("", context) as nothing:
            self._engine = llvm.create_mcjit_compiler(nothing, _new_machine(processor))
            self._engine.remove_module(nothing)
        self._engine.add_object_file(code)
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return self._engine.get_function_address(name)


# Data reach the code through a pointer, so equal text serves new data of the same shape.
_compile = functools.lru_cache(maxsize=32)(MachineCode)


def link(functions: Sequence[IRFunction]) -> MachineCode:
    """Compile `functions` together, or find them compiled already."""
    declarations = {name: text for f in functions for name, text in f.declarations.items()}
    text = "\n".join([*declarations.values(), *map(str, functions)])
    return _compile(text, functions[0].processor)

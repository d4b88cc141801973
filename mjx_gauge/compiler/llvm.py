"""Compile LLVM IR and link the result into this process, through llvmlite."""

import ctypes
import functools
import threading
from typing import Any, NamedTuple

import llvmlite.binding as binding

_libraries: list[Any] = []  # they own the machine code, which XLA may call until the process exits
_lock = threading.Lock()


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str


@functools.cache
def get_host_target() -> Target:
    """Return the triple, the CPU and the features of this host."""
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every platform; the CPU's name then implies them
        features = ""
    return Target(binding.get_process_triple(), binding.get_host_cpu_name(), features)


def compile_object(source: str, target: Target) -> bytes:
    """Return the object file of the LLVM IR `source` for `target`."""
    machine = _create_machine(target)
    return machine.emit_object(_parse(source, machine))


def compile_assembly(source: str, target: Target) -> str:
    """Return the assembly of the LLVM IR `source` for `target`."""
    machine = _create_machine(target)
    return machine.emit_assembly(_parse(source, machine))


def link_object(code: bytes, symbol: str, imports: dict[str, Any]) -> int:
    """Link an object file for the host, and return the address of `symbol`.

    Args:
        code: The object file.
        symbol: A function that it defines.
        imports: For each function that it declares, a ctypes function or an address.
    """
    with _lock:
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(symbol)
        for name, function in imports.items():
            builder.import_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
        _libraries.append(builder.link(_get_jit(), f"kernel{len(_libraries)}"))
        return _libraries[-1][symbol]


@functools.cache
def _get_jit() -> Any:
    # JITLink keeps an object's sections together. The default linker may map them over 2 GB apart, and then aborts.
    return binding.create_lljit_compiler(_create_machine(get_host_target()), use_jit_link=True)


def _create_machine(target: Target) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


def _parse(source: str, machine: Any) -> Any:
    """The IR is already simplified and in SSA form, so no optimisation pass runs before instruction selection."""
    module = binding.parse_assembly(source, binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return module

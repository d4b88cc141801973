"""XLA's FFI: its structs, the LLVM IR of a handler's entry point, and the registration of handlers.

Field offsets are computed from the C header that the installed jaxlib ships, so they follow its version.
"""

import ctypes
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

_SCALAR_TYPES: dict[str, Any] = {
    "size_t": ctypes.c_size_t,
    "int64_t": ctypes.c_int64,
    **dict.fromkeys(("int", "int32_t", "uint32_t", "XLA_FFI_Handler_Traits"), ctypes.c_int32),
}


class KernelUnavailableError(Exception):
    """This platform, or this version of XLA, cannot run a compiled kernel."""


@functools.cache
def _read_header() -> str:
    try:
        text = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    except OSError as error:
        raise KernelUnavailableError(f"cannot read XLA's FFI header: {error}") from error
    text = re.sub(r"//[^\n]*|/\*.*?\*/", "", text, flags=re.S)
    return re.sub(r"_XLA_FFI_API_STRUCT_FIELD\((\w+)\);", r"void* \1;", text)


def _search_header(pattern: str, name: str) -> str:
    if match := re.search(pattern, _read_header(), re.S):
        return match[1]
    raise KernelUnavailableError(f"XLA's FFI header does not define {name}")


def get_constant(name: str) -> int:
    """Return the value of the macro or enumerator `XLA_FFI_<name>`."""
    value, _, shift = _search_header(rf"\bXLA_FFI_{name}(?: =)? (\d+u?(?: << \d+)?)", name).partition(" << ")
    return int(value.rstrip("u")) << int(shift or 0)


@functools.cache
def _get_ctype(name: str) -> Any:
    if name.endswith("*"):
        return ctypes.c_void_p
    if name in _SCALAR_TYPES:
        return _SCALAR_TYPES[name]
    if re.search(rf"typedef enum \{{[^}}]*\}} {name};", _read_header()):
        return ctypes.c_int
    declarations = re.findall(r"(\w+\**) (\w+);", _search_header(rf"struct {name} \{{(.*?)\}}", name))
    return type(name, (ctypes.Structure,), {"_fields_": [(field, _get_ctype(kind)) for kind, field in declarations]})


def get_struct_type(name: str) -> Any:
    """Return the ctypes structure of `XLA_FFI_<name>`. Its pointers are integers."""
    return _get_ctype(f"XLA_FFI_{name}")


def register_handler(target: str, platform: str, address: Any) -> None:
    """Register the function at `address` as the FFI target `target` of `platform`."""
    capsule = jax.ffi.pycapsule(ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(address))
    try:
        jax.ffi.register_ffi_target(target, capsule, platform={"cuda": "CUDA"}.get(platform, platform))
    except jax.errors.JaxRuntimeError as error:
        raise KernelUnavailableError(str(error)) from error


def get_offset(path: str) -> int:
    """Return the byte offset of a field such as `CallFrame.args.size`. Struct names omit the `XLA_FFI_` prefix."""
    name, *fields = path.split(".")
    ctype, offset = get_struct_type(name), 0
    for field in fields:
        if not hasattr(ctype, field):
            raise KernelUnavailableError(f"XLA's FFI header does not define {path}")
        offset, ctype = offset + getattr(ctype, field).offset, dict(ctype._fields_)[field]
    return offset


def format_address(name: str, base: str, path: str) -> str:
    """Return IR that defines `name` as the address of the field `path` of the struct at `base`."""
    return f"%{name} = getelementptr i8, ptr {base}, i64 {get_offset(path)}"


def format_load(name: str, value_type: str, base: str, path: str) -> str:
    """Return IR that loads `name` of `value_type` from the field `path` of the struct at `base`."""
    return f"{format_address(f'{name}.address', base, path)}\n%{name} = load {value_type}, ptr %{name}.address"


def format_store(name: str, typed_value: str, base: str, path: str) -> str:
    """Return IR that stores `typed_value` in the field `path` of the struct at `base`. `name` must be unique."""
    return f"{format_address(f'{name}.address', base, path)}\nstore {typed_value}, ptr %{name}.address"


def format_api_call(name: str, function: str, **typed_values: str) -> str:
    """Call `XLA_FFI_<function>` through `%api`. It defines `%<name>`, the result, and `%<name>.args`, the struct."""
    struct = f"{function}_Args"
    size = ctypes.sizeof(get_struct_type(struct))
    lines = [f"%{name}.args = alloca [{size} x i8], align 8", f"store [{size} x i8] zeroinitializer, ptr %{name}.args"]
    for field, typed_value in {"struct_size": f"i64 {size}", **typed_values}.items():
        lines.append(format_store(f"{name}.{field}", typed_value, f"%{name}.args", f"{struct}.{field}"))
    lines.append(format_load(f"{name}.function", "ptr", "%api", f"Api.XLA_FFI_{function}"))
    return "\n".join([*lines, f"%{name} = call ptr %{name}.function(ptr %{name}.args)"])


def format_handler(operand_count: int, result_count: int, launch: str, traits: Sequence[str] = ()) -> str:
    """Return `@handler`, which answers XLA's metadata query or runs `launch`.

    Args:
        operand_count: The number of operands.
        result_count: The number of results, at least 1. The first axis of each is the environment.
        launch: Instructions that end by returning null or an error. They may read `%frame`, `%api`, `%context`,
            `%env_count`, and `%data0`, `%data1`, ...: the buffers of the operands and then the results.
        traits: Names of `XLA_FFI_HANDLER_TRAITS_*` flags.
    """
    sources = [("operands", index) for index in range(operand_count)] + [("results", k) for k in range(result_count)]
    buffers = "\n".join(
        f"%entry{index} = getelementptr ptr, ptr %{source}, i64 {position}\n"
        f"%buffer{index} = load ptr, ptr %entry{index}\n"
        + format_load(f"data{index}", "ptr", f"%buffer{index}", "Buffer.data")
        for index, (source, position) in enumerate(sources)
    )
    trait_bits = sum(get_constant(f"HANDLER_TRAITS_{trait}") for trait in traits)
    return f"""
define ptr @handler(ptr %frame) {{
{format_load("extension", "ptr", "%frame", "CallFrame.extension_start")}
%has_extension = icmp ne ptr %extension, null
br i1 %has_extension, label %check_extension, label %execute
check_extension:
{format_load("extension_type", "i32", "%extension", "Metadata_Extension.extension_base.type")}
%is_metadata_query = icmp eq i32 %extension_type, {get_constant("Extension_Metadata")}
br i1 %is_metadata_query, label %describe, label %execute
describe:
{format_load("metadata", "ptr", "%extension", "Metadata_Extension.metadata")}
{format_store("major", f"i32 {get_constant('API_MAJOR')}", "%metadata", "Metadata.api_version.major_version")}
{format_store("minor", f"i32 {get_constant('API_MINOR')}", "%metadata", "Metadata.api_version.minor_version")}
{format_store("traits", f"i32 {trait_bits}", "%metadata", "Metadata.traits")}
ret ptr null
execute:
{format_load("api", "ptr", "%frame", "CallFrame.api")}
{format_load("context", "ptr", "%frame", "CallFrame.ctx")}
{format_load("operands", "ptr", "%frame", "CallFrame.args.args")}
{format_load("results", "ptr", "%frame", "CallFrame.rets.rets")}
{buffers}
{format_load("dimensions", "ptr", f"%buffer{operand_count}", "Buffer.dims")}
%env_count = load i64, ptr %dimensions
{launch}
}}"""

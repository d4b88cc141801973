"""The containers of PyTorch files: zip archives, pickles that refer to raw storage, and the tensors in those."""

import io
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from mjx_gauge.errors import InputError
from mjx_gauge.policy.network.formats import LEGACY_TORCH_MAGIC, open_archive, read_member
from mjx_gauge.policy.network.functions import conjugate
from mjx_gauge.policy.network.inert_pickle import PersistentId, PickledObject, load_pickle
from mjx_gauge.policy.network.limits import charge_array
from mjx_gauge.policy.network.symbolic import make_constant
from mjx_gauge.policy.network.torch_tensor import Storage, Tensor, create_strided_view, create_tensor

# By the prefix of torch's storage class.
_STORAGE_DTYPES: dict[str, Any] = {
    **{"Float": "<f4", "Double": "<f8", "Half": "<f2", "BFloat16": ml_dtypes.bfloat16, "Bool": "u1"},
    **{f"Float8_{name}": getattr(ml_dtypes, f"float8_{name}") for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")},
    **{"UInt16": "<u2", "UInt32": "<u4", "QInt8": "i1", "QUInt8": "u1", "QInt32": "<i4"},
    **{"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1"},
    **{"ComplexFloat": "<c8", "ComplexDouble": "<c16"},
}
_TENSOR_FUNCTIONS = ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2")
_PARAMETER_FUNCTIONS = ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state")


class Archive:
    """A PyTorch zip archive, whose members are named without the top-level directory.

    Attributes:
        size: The uncompressed size of all members, in bytes.
    """

    def __init__(self, content: bytes) -> None:
        self._zip_file = open_archive(io.BytesIO(content))
        members = self._zip_file.infolist()
        self._members: dict[str, zipfile.ZipInfo] = {member.filename.split("/", 1)[-1]: member for member in members}
        self.size = sum(member.file_size for member in members)
        if "byteorder" in self and self.read("byteorder") != b"little":
            raise InputError("It was saved on a big-endian machine. Save it again on a little-endian one.")

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def list_members(self) -> list[str]:
        """Return the names of the members."""
        return list(self._members)

    def get_size(self, name: str) -> int:
        """Return the unpacked size of the member `name` [bytes]."""
        return self._get_member(name).file_size

    def read(self, name: str) -> bytes:
        """Return the content of the member `name`."""
        return read_member(self._zip_file, self._get_member(name))

    def load_pickle(self, stem: str) -> tuple[Any, "TensorDecoder"]:
        """Return the content of the member `stem`.pkl, and the decoder of its tensors, whose storage is in `stem`/."""
        return load_pickle(io.BytesIO(self.read(f"{stem}.pkl"))), TensorDecoder(lambda key: self.read(f"{stem}/{key}"))

    def _get_member(self, name: str) -> zipfile.ZipInfo:
        if name not in self._members:
            raise InputError(f"The archive has no member {name!r:.200}.")
        return self._members[name]


class TensorDecoder:
    """Builds tensors from their pickled descriptions. Tensors that name one storage key share memory.

    Args:
        read_storage: Gives the bytes of the storage with a key.
    """

    def __init__(self, read_storage: Callable[[str], bytes]) -> None:
        self._read_storage = read_storage
        self._storages: dict[str, Storage] = {}

    def decode(self, pickled: Any) -> Tensor:
        """Return the tensor for an object that `is_pickled_tensor` accepts."""
        if pickled.name in _PARAMETER_FUNCTIONS:
            pickled = pickled.args[0]
        if pickled.name not in _TENSOR_FUNCTIONS:
            raise InputError(f"It holds a sparse, quantized or custom tensor ({pickled.name}), which is not supported.")
        tensor = self.decode_elements(pickled)
        match pickled.args[6:]:
            case [dict() as flags] | [PickledObject(args=(dict() as flags, _))]:  # a lazy conjugation or negation
                value = conjugate(tensor.value) if flags.get("conj") else tensor.value
                return create_tensor(-value if flags.get("neg") else value)
        return tensor

    def decode_elements(self, pickled: PickledObject) -> Tensor:
        """Return the stored elements of the tensor that `pickled` rebuilds, which are integers if it is quantized."""
        storage_id, offset, shape, strides = pickled.args[:4]
        return self.create_tensor(*_parse_storage_id(storage_id), shape, strides, offset)

    def create_tensor(
        self, key: str, type_name: str, shape: Sequence[int], strides: Sequence[int], offset: int
    ) -> Tensor:
        """Create a view of a storage.

        Args:
            key: The storage's.
            type_name: Of its elements, such as "Float".
            shape, strides, offset: Of the view, in elements.

        Returns:
            The tensor.
        """
        if key not in self._storages:
            array = np.frombuffer(self._read_storage(key), _get_dtype(type_name))
            charge_array(array.shape)
            value = make_constant(array != 0 if type_name == "Bool" else array)
            # If the storage becomes a carry, it has the shape of its tensor.
            charge_array(shape)
            self._storages[key] = Storage(value.reshape(*shape) if value.size == np.prod(shape) else value)
        return create_strided_view(self._storages[key], shape, strides, offset)


def is_pickled_tensor(pickled: Any) -> bool:
    """Return whether `pickled` is a call that rebuilds a tensor or a parameter."""
    return isinstance(pickled, PickledObject) and pickled.name in (*_TENSOR_FUNCTIONS, *_PARAMETER_FUNCTIONS)


def load_checkpoint(content: bytes) -> tuple[Any, TensorDecoder]:
    """Return the inert content of a file from `torch.save`, and the decoder of its tensors."""
    if not content.startswith(LEGACY_TORCH_MAGIC):
        return Archive(content).load_pickle("data")
    # Before torch 1.6: pickles of a magic number, a version, system information, the content and the storage keys,
    # then each storage as an element count and its elements.
    stream, storage_ids = io.BytesIO(content), list[PersistentId]()
    *_, checkpoint, keys = (load_pickle(stream, storage_ids) for _ in range(5))
    type_names = dict(map(_parse_storage_id, storage_ids))
    storages = {}
    for key in keys:
        if not isinstance(key, str):
            raise TypeError("a storage key is not a string")
        element_count = int.from_bytes(stream.read(8), "little")
        storages[key] = stream.read(element_count * _get_dtype(type_names[key]).itemsize)
    return checkpoint, TensorDecoder(storages.__getitem__)


def _parse_storage_id(storage_id: PersistentId) -> tuple[str, str]:
    """Return the key and the element type's name."""
    _, storage_class, key = storage_id.value[:3]
    if not isinstance(key, str):
        raise TypeError("a storage key is not a string")
    return key, storage_class.name.rpartition(".")[2].removesuffix("Storage")


def _get_dtype(type_name: str) -> np.dtype:
    if type_name not in _STORAGE_DTYPES:
        raise InputError(f"It holds a tensor of type {type_name}. Supported: {', '.join(_STORAGE_DTYPES)}.")
    return np.dtype(_STORAGE_DTYPES[type_name])

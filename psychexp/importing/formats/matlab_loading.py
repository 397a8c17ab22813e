"""Loading the variables of a MAT-file of version 5 to 7, within the limits on size and nesting."""

import io
import struct
import zlib
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

from psychexp.errors import UserError
from psychexp.files.records import MAX_CELLS, MAX_DEPTH
from psychexp.files.text import MAX_FILE_BYTES, read_bytes

EXPORT_HINT = "In MATLAB, write the trials to a .csv file with writetable or writecell"
# Constants of the MAT-file format.
_HEADER_BYTES = 128
_TAG_BYTES = 8
_BYTE_ORDERS = {b"IM": "<", b"MI": ">"}  # by the last two bytes of the header
_MATRIX_TYPE = 14
_COMPRESSED_TYPE = 15
_PRIMITIVE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_SPARSE_CLASS = 5
_OPAQUE_CLASS = 17


def load_variables(path: Path) -> dict[str, Any]:
    """Return the variables of the MAT-file at `path` by name, as SciPy represents them.

    Raises:
        UserError: The file is corrupt, has another version, or exceeds a limit.
    """
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    content = read_bytes(path)
    if content.startswith(b"MATLAB 7.3"):
        raise UserError(
            f"{path}: this is a MATLAB 7.3 file, which cannot be read. {EXPORT_HINT}, or save them"
            " again with save(NAME, '-v7')."
        )
    try:
        byte_order = _BYTE_ORDERS[content[_HEADER_BYTES - 2 : _HEADER_BYTES]]
        validator = _MatSizeValidator(path, byte_order)
        validator.validate_elements(memoryview(content)[_HEADER_BYTES:], depth=0)
        variables = loadmat(io.BytesIO(content))
    except (MatReadError, LookupError, ValueError, TypeError, OSError, struct.error, zlib.error):
        raise UserError(
            f"{path}: this is not a complete MATLAB file of version 5 to 7. {EXPORT_HINT}."
        ) from None
    return {name: value for name, value in variables.items() if not name.startswith("__")}


class _MatSizeValidator:
    """Enforce the limits before SciPy, which unpacks and allocates whatever a file declares."""

    def __init__(self, path: Path, byte_order: str) -> None:
        self.path = path
        self.byte_order = byte_order
        self.decompressed_bytes = 0
        self.value_count = 0

    def validate_elements(self, content: memoryview, depth: int) -> None:
        """Traverse the elements of `content`. Raise `ValueError` if one is malformed."""
        if depth > MAX_DEPTH:
            raise self._make_limit_error(f"{MAX_DEPTH} levels of nesting")
        for element_type, body in self._iter_elements(content):
            if element_type == _COMPRESSED_TYPE:
                self.validate_elements(self._decompress_element(body), depth + 1)
            elif element_type == _MATRIX_TYPE:
                if body:
                    self._count_values(body)
                    self.validate_elements(body, depth + 1)
            elif element_type not in _PRIMITIVE_TYPES:
                raise ValueError(f"unknown element type {element_type}")

    def _decompress_element(self, body: memoryview) -> memoryview:
        remaining_bytes = MAX_FILE_BYTES - self.decompressed_bytes
        content = zlib.decompressobj().decompress(body, remaining_bytes + 1)
        if len(content) > remaining_bytes:
            raise self._make_limit_error(f"{MAX_FILE_BYTES / 1e6:.0f} MB when unpacked")
        self.decompressed_bytes += len(content)
        return memoryview(content)

    def _count_values(self, matrix: memoryview) -> None:
        """Add the declared size of `matrix`, whose first elements are its flags and its shape."""
        elements = self._iter_elements(matrix)
        _, flags = next(elements, (0, matrix))
        _, dimensions = next(elements, (0, matrix[:0]))
        array_class = struct.unpack_from(f"{self.byte_order}I", flags)[0] & 0xFF
        if array_class not in (_SPARSE_CLASS, _OPAQUE_CLASS):
            shape = struct.unpack(f"{self.byte_order}{len(dimensions) // 4}i", dimensions)
            self.value_count += abs(prod(shape))
        if self.value_count > MAX_CELLS:
            raise self._make_limit_error(f"{MAX_CELLS:,} values")

    def _iter_elements(self, content: memoryview) -> Iterator[tuple[int, memoryview]]:
        """Yield the type and the body of each element of `content`."""
        offset = 0
        while offset + _TAG_BYTES <= len(content):
            element_type, size_bytes = struct.unpack_from(f"{self.byte_order}II", content, offset)
            offset += _TAG_BYTES
            if inline_bytes := element_type >> 16:  # up to four bytes are stored inside the tag
                yield element_type & 0xFFFF, content[offset - 4 : offset - 4 + inline_bytes]
                continue
            if offset + size_bytes > len(content):
                raise ValueError(f"truncated element of {size_bytes} bytes")
            yield element_type, content[offset : offset + size_bytes]
            padding_bytes = 0 if element_type == _COMPRESSED_TYPE else -size_bytes % 8
            offset += size_bytes + padding_bytes

    def _make_limit_error(self, limit: str) -> UserError:
        return UserError(f"{self.path}: over the limit of {limit}. Save only the trials.")

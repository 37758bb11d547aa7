"""Writing a DLL for 64-bit Windows. The file has the layout that it will have in memory."""

import struct
from collections.abc import Sequence
from itertools import groupby
from typing import Final

from onnx_ferry.ops.compiler.coff import AMD64, FILE_HEADER, PAGE, SECTION_HEADER, Image, link

_BASE: Final = 0x1_8000_0000
_DOS_HEADER: Final = b"MZ".ljust(60, b"\0") + struct.pack("<I", 64)
_KIND: Final = 0x2022  # An executable image, aware of large addresses, and a DLL.
_PROTECTIONS: Final = 0x160  # It may be put at any 64-bit address, and runs no data.
_SECTION_FLAGS: Final = {".text": 0x6000_0020, ".data": 0xC000_0040, ".reloc": 0x4200_0040}
_READ_ONLY: Final = 0x4000_0040
_EXPORTS, _IMPORTS, _UNWINDING, _RELOCATIONS, _SLOTS = 0, 1, 3, 5, 12
"""Places among the header's 16 directories."""
_DIR64: Final = 10 << 12


def write_dll(objects: Sequence[bytes], exports: Sequence[str] = ("RegisterCustomOps",)) -> bytes:
    """It needs only libraries that are part of Windows 10."""
    image = link(objects)
    start = len(image.memory)
    directories = {_EXPORTS: _add_exports(image, sorted(exports))}
    if slots := [slot for library in image.imports.values() for slot in library.values()]:
        directories |= {_IMPORTS: _add_imports(image), _SLOTS: range(min(slots), max(slots) + 16)}
    image.end_section(".idata", start)
    _add_relocations(image)
    for index, name in ((_UNWINDING, ".pdata"), (_RELOCATIONS, ".reloc")):
        directories[index] = image.sections.get(name, range(0))
    headers = _headers(image, [directories.get(index, range(0)) for index in range(16)])
    return headers + image.memory[len(headers) :]


def _add_text(image: Image, text: str) -> int:
    return image.append(text.encode() + b"\0")


def _add_numbers(image: Image, letter: str, numbers: Sequence[int]) -> int:
    return image.append(struct.pack(f"<{len(numbers)}{letter}", *numbers), 8)


def _add_exports(image: Image, names: Sequence[str]) -> range:
    """The loader searches `names` by halves."""
    tables = (
        _add_numbers(image, "I", [image.symbols[name] for name in names]),
        _add_numbers(image, "I", [_add_text(image, name) for name in names]),
        _add_numbers(image, "H", range(len(names))),
    )
    title = _add_text(image, "kernels.dll")
    start = _add_numbers(image, "I", [0, 0, 0, title, 1, len(names), len(names), *tables])
    return range(start, len(image.memory))


def _add_imports(image: Image) -> range:
    descriptors = []
    for library, slots in image.imports.items():
        names = []
        for function, slot in slots.items():
            names.append(image.append(bytes(2), 2))  # A hint, where to start the search.
            _add_text(image, function)
            image.add("<q", slot, names[-1])
        lookups = _add_numbers(image, "Q", [*names, 0])
        descriptors += [lookups, 0, 0, _add_text(image, library), min(slots.values())]
    start = _add_numbers(image, "I", [*descriptors, *[0] * 5])
    return range(start, len(image.memory))


def _add_relocations(image: Image) -> None:
    start = len(image.memory)
    for page, places in groupby(sorted(image.pointers), lambda place: place & -PAGE):
        entries = []
        for place in places:
            image.add("<q", place, _BASE)
            entries.append(_DIR64 | place - page)
        entries += [0] * (len(entries) % 2)
        image.append(struct.pack(f"<II{len(entries)}H", page, 8 + 2 * len(entries), *entries))
    image.end_section(".reloc", start)


def _headers(image: Image, directories: Sequence[range]) -> bytes:
    code, size = image.sections[".text"], len(image.memory)
    code_size = _in_pages(len(code))
    optional = b"".join(
        [
            # PE32+, a linker's version, the sizes of code and data, and no entry point.
            struct.pack("<HBB5I", 0x20B, 14, 0, code_size, size - PAGE - code_size, 0, 0, PAGE),
            # Alignments in memory and in the file, and the versions of Windows that it needs.
            struct.pack("<QII6HI", _BASE, PAGE, PAGE, 6, 0, 0, 0, 6, 0, 0),
            # The sizes of the image and its headers, no checksum, and the graphical subsystem.
            struct.pack("<IIIHH", size, PAGE, 0, 2, _PROTECTIONS),
            # The usual stack and heap, which count only in a program.
            struct.pack("<4QII", 1 << 20, PAGE, 1 << 20, PAGE, 0, len(directories)),
            *(struct.pack("<II", span.start, len(span)) for span in directories),
        ]
    )
    file = FILE_HEADER.pack(AMD64, len(image.sections), 0, 0, 0, len(optional), _KIND)
    sections = (_section_header(name, span) for name, span in image.sections.items())
    return b"".join([_DOS_HEADER, b"PE\0\0", file, optional, *sections])


def _section_header(name: str, span: range) -> bytes:
    places = len(span), span.start, _in_pages(len(span)), span.start
    flags = _SECTION_FLAGS.get(name, _READ_ONLY)
    return SECTION_HEADER.pack(name.encode(), *places, 0, 0, 0, 0, flags)


def _in_pages(size: int) -> int:
    return size + -size % PAGE

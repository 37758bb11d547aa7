"""Linking LLVM's object files for 64-bit Windows, where no linker can be counted on.

The result is an image of memory, which `dll` makes a file of and `windows_loader` maps.
Every address here is relative to the image's start.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from onnx_ferry.errors import FerryError

PAGE: Final = 4096
AMD64: Final = 0x8664
FILE_HEADER: Final = struct.Struct("<HHIIIHH")
SECTION_HEADER: Final = struct.Struct("<8sIIIIIIHHI")
_SYMBOL: Final = struct.Struct("<8sIhHBB")
_RELOCATION: Final = struct.Struct("<IIH")

_EXTERNAL: Final = 2
_ADDR64, _ADDR32NB, _REL32, _REL32_5 = 1, 3, 4, 9
_MANY_RELOCATIONS, _EXECUTABLE, _WRITABLE = 1 << 24, 1 << 29, 1 << 31
_JUMP: Final = b"\xff\x25\0\0\0\0\xcc\xcc"
"""`jmp [rip + distance]`, through the slot that holds an imported function's address."""

_C_LIBRARY: Final = "ucrtbase.dll"
_ELSEWHERE: Final = {"__chkstk": ("ntdll.dll", "__chkstk"), "hypotf": (_C_LIBRARY, "_hypotf")}


@dataclass
class Image:
    memory: bytearray = field(default_factory=lambda: bytearray(PAGE))
    """It starts with room for a DLL's headers."""
    sections: dict[str, range] = field(default_factory=dict)
    """Those that aren't empty. Each starts on a page."""
    symbols: dict[str, int] = field(default_factory=dict)
    imports: dict[str, dict[str, int]] = field(default_factory=dict)
    """By library and function, the slot for its address. A null follows a library's slots."""
    pointers: list[int] = field(default_factory=list)
    """The words to which the image's own address must be added."""

    def append(self, data: bytes, alignment: int = 1) -> int:
        self.memory += bytes(-len(self.memory) % alignment) + data
        return len(self.memory) - len(data)

    def add(self, layout: str, place: int, amount: int) -> None:
        (old,) = struct.unpack_from(layout, self.memory, place)
        struct.pack_into(layout, self.memory, place, old + amount)

    def end_section(self, name: str, start: int) -> None:
        if len(self.memory) > start:
            self.sections[name] = range(start, len(self.memory))
        self.append(b"", PAGE)


@dataclass
class _Section:
    joins: str
    """The section of the image."""
    data: bytes
    alignment: int
    relocations: list[tuple[int, int, int]]
    """The offset, the symbol's index and the kind of each."""
    address: int = 0


class _Symbol(NamedTuple):
    name: str
    section: _Section | None
    offset: int
    is_external: bool


class _Object:
    def __init__(self, file: bytes) -> None:
        self._file = file
        machine, count, _, table, symbol_count, _, _ = FILE_HEADER.unpack_from(file)
        if machine != AMD64:
            raise FerryError("there are kernels for Windows on x86-64 only")
        headers = self._records(SECTION_HEADER, FILE_HEADER.size, count)
        self.sections = [self._section(*header) for header in headers]
        self.symbols = dict(self._symbols(table, symbol_count))

    def _records(self, layout: struct.Struct, start: int, count: int) -> list[Any]:
        return list(layout.iter_unpack(self._file[start : start + count * layout.size]))

    def _section(self, name: bytes, *numbers: int) -> _Section:
        _, _, size, start, table, _, count, _, flags = numbers
        if flags & _MANY_RELOCATIONS:  # The first record counts them, and itself.
            count = _RELOCATION.unpack_from(self._file, table)[0] - 1
            table += _RELOCATION.size
        joins = ".text" if flags & _EXECUTABLE else ".data" if flags & _WRITABLE else ".rdata"
        return _Section(
            ".pdata" if name.startswith(b".pdata") else joins,
            self._file[start : start + size] if start else bytes(size),
            1 << max((flags >> 20 & 15) - 1, 0),
            self._records(_RELOCATION, table, count),
        )

    def _symbols(self, table: int, count: int) -> Iterator[tuple[int, _Symbol]]:
        index, strings = 0, table + count * _SYMBOL.size
        while index < count:
            record = _SYMBOL.unpack_from(self._file, table + index * _SYMBOL.size)
            name, offset, number, _, storage, auxiliaries = record
            if not name[0]:  # A long one, in the table of strings.
                start = strings + int.from_bytes(name[4:], "little")
                name = self._file[start : self._file.index(0, start)]
            section = self.sections[number - 1] if number > 0 else None
            yield index, _Symbol(name.rstrip(b"\0").decode(), section, offset, storage == _EXTERNAL)
            index += 1 + auxiliaries


def link(files: Sequence[bytes]) -> Image:
    """A function that none of the `files` defines is imported from the system."""
    image, objects = Image(), list(map(_Object, files))
    sections = [section for item in objects for section in item.sections]
    uses = [
        (section, offset, item.symbols[index], kind)
        for item in objects
        for section in item.sections
        for offset, index, kind in section.relocations
    ]
    symbols = (symbol for item in objects for symbol in item.symbols.values())
    defined = {x.name: x for x in symbols if x.section and x.is_external}
    imported = sorted({x.name for _, _, x, _ in uses if not x.section} - defined.keys())
    jumps = {name: _Section(".text", _JUMP, 8, []) for name in imported}
    defined |= {name: _Symbol(name, jump, 0, True) for name, jump in jumps.items()}

    for name in (".text", ".rdata", ".data", ".pdata"):
        start = len(image.memory)
        if name == ".rdata":
            _add_slots(image, jumps)
        for section in (*sections, *jumps.values()):
            if section.joins == name and section.data:
                section.address = image.append(section.data, section.alignment)
        image.end_section(name, start)

    image.symbols = {name: _address(symbol) for name, symbol in defined.items()}
    for section, offset, symbol, kind in uses:
        target = _address(symbol if symbol.section else defined[symbol.name])
        _relocate(image, kind, section.address + offset, target)
    return image


def _address(symbol: _Symbol) -> int:
    assert symbol.section
    return symbol.section.address + symbol.offset


def _add_slots(image: Image, jumps: dict[str, _Section]) -> None:
    libraries: dict[str, dict[str, _Section]] = {}
    for name, jump in jumps.items():
        library, function = _ELSEWHERE.get(name, (_C_LIBRARY, name))
        libraries.setdefault(library, {})[function] = jump
    for library, functions in libraries.items():
        slots = image.imports[library] = {name: image.append(bytes(8)) for name in functions}
        image.append(bytes(8))
        for name, jump in functions.items():
            _relocate(image, _REL32, jump.address + 2, slots[name])


def _relocate(image: Image, kind: int, place: int, target: int) -> None:
    if kind == _ADDR64:
        image.add("<q", place, target)
        image.pointers.append(place)
    elif kind == _ADDR32NB:
        image.add("<i", place, target)
    elif _REL32 <= kind <= _REL32_5:  # From the instruction's end, 0 to 5 bytes after the field's.
        image.add("<i", place, target - (place + 4 + kind - _REL32))
    else:
        raise FerryError(f"cannot link a relocation of the kind {kind}")

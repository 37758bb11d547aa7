"""Runs the layer kernels for AVX-512 VNNI in Bochs: `python -m tests.oracles.emulated MODEL ...`.

The smallest layer of each kernel gets random inputs, and must give the bits that it gives on this
processor. The emulated machine has no system: a boot sector enters long mode, reads the disk and
calls the kernels. It needs gcc and Debian's bochs, bochs-term, bochsbios and vgabios.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

import onnx_ferry as ferry
from onnx_ferry.converters.onnx.reader import read
from onnx_ferry.graphs.files.loading import load_model
from onnx_ferry.graphs.rewriting.driver import run_passes
from onnx_ferry.graphs.rewriting.scopes import EachGraph, scopes_of
from onnx_ferry.ops.compiler.cache import object_code
from onnx_ferry.ops.compiler.processor import Processor, default_processor, targeting
from onnx_ferry.ops.kernels.abi import CALL, MESSAGE_BYTES, TENSOR
from onnx_ferry.ops.kernels.arrays import run_kernel
from onnx_ferry.ops.kernels.layers.geometry import likely_shape
from onnx_ferry.targets.native import costs
from onnx_ferry.targets.native.kernels import kernel_of
from onnx_ferry.targets.native.layers.placing import place_layers
from onnx_ferry.targets.native.pipeline import fusion_passes

CODE, DATA = 0x100000, 0x400000
CYLINDER = 16 * 63 * 512
BOOT = f"""
.code16
    cli; xor %ax, %ax; mov %ax, %ds; mov %ax, %es; mov $0x1000, %di; mov $0x1800, %cx; rep stosw
    in $0x92, %al; or $2, %al; out %al, $0x92
    movl $0x2003, 0x1000; movl $0x3003, 0x2000; mov $0x3000, %di; mov $0x83, %eax
1:  mov %eax, (%di); add $0x200000, %eax; add $8, %di; cmp $0x4000, %di; jne 1b
    mov $0x40620, %eax; mov %eax, %cr4; mov $0x1000, %eax; mov %eax, %cr3
    mov $0xc0000080, %ecx; rdmsr; or $0x100, %eax; wrmsr
    lgdt table; mov $0x80000013, %eax; mov %eax, %cr0; ljmp $8, $2f
.code64
2:  xor %ecx, %ecx; xor %edx, %edx; mov $0xe7, %eax; xsetbv
    mov ${CODE}, %edi; mov $0xe0000000, %ebx
3:  mov $0x1f2, %dx; mov $1, %al; out %al, %dx; mov %ebx, %eax
4:  inc %dx; out %al, %dx; shr $8, %eax; cmp $0x1f6, %dx; jne 4b
    inc %dx; mov $0x20, %al; out %al, %dx
5:  in %dx, %al; and $0x88, %al; cmp $8, %al; jne 5b
    mov $0x1f0, %dx; mov $256, %ecx; rep insw; inc %ebx; cmp $END, %edi; jb 3b
    mov ${DATA}, %esp; mov ${CODE}, %eax; call *%rax
segments: .quad 0, 0x209a0000000000
table: .word 15; .long segments
.org 510; .word 0xaa55
"""
HARNESS = """
typedef unsigned long word;
static void say(int port, const char *text) {
    while (*text) __asm__ volatile("outb %b0, %w1" :: "a"(*text++), "d"(port));
}
static void check(void kernel(word), word call, char *got, char *want, word size) {
    kernel(call);
    while (size && got[size - 1] == want[size - 1]) size--;
    say(0xe9, size ? "<differs>\\n" : "<agrees>\\n");
}
void *memset(char *to, int byte, word n) { while (n--) to[n] = byte; return to; }
void *memcpy(char *to, char *from, word n) { while (n--) to[n] = from[n]; return to; }
void snprintf() {} void free() {}
void *malloc(word size) { static word n; return (void *)(0x30000000 + (n++ % 128 << 20)); }
__attribute__((section(".start"))) void _start() { CHECKS say(0x8900, "Shutdown"); }
"""
LAYOUT = f"""SECTIONS {{
    . = {CODE}; .all : {{ *(.start) *(.text* .rodata* .data* .got*) }}
    /DISCARD/ : {{ *(.eh_frame) }}
}}"""
SETTINGS = """
megs: 1024
cpu: model=tigerlake, reset_on_triple_fault=0
romimage: file=/usr/share/bochs/BIOS-bochs-legacy
vgaromimage: file=/usr/share/bochs/VGABIOS-lgpl-latest
floppya: 1_44=boot.bin, status=inserted
boot: floppy
ata0-master: type=disk, path=disk.bin, mode=flat
port_e9_hack: enabled=1
display_library: term
speaker: enabled=0
sound: driver=dummy
log: bochs.log
"""


def layers_for(model, processor):
    """Each layer's launch, its inputs and room for its output."""
    random = np.random.default_rng(0)

    def array(x):
        noise = (
            random.integers(-128, 128, likely_shape(x.type)) if x.constant is None else x.constant
        )
        return np.ascontiguousarray(noise.astype(x.dtype))

    graph, always = load_model(model), mock.patch.object(costs, "_saving", return_value=1)
    read(graph)
    with targeting(processor), always:
        run_passes(graph, [*fusion_passes()[:-1], EachGraph(place_layers)])
    layers = filter(kernel_of, next(scopes_of(graph)).nodes())
    return [(kernel_of(x).launch, [*map(array, x.operands)], array(x.output)) for x in layers]


def emulate(cases, processor, folder):
    """Whether each launch turns its inputs into the expected array."""
    data, checks = bytearray(), []

    def place(array):
        data.extend(bytes(-len(data) % 64) + array.tobytes())
        return DATA + len(data) - array.nbytes

    for launch, inputs, expected in cases:
        arrays = [*inputs, np.zeros_like(expected)]
        tensors = np.array([(place(x), x.ndim, place(np.int64(x.shape))) for x in arrays], TENSOR)
        call = np.zeros((), CALL)
        call["inputs"], call["outputs"] = place(tensors), place(tensors[-1:])
        call["parameters"] = place(np.int64(launch.parameters))
        call["message"] = place(np.zeros(MESSAGE_BYTES, np.uint8))
        call["callees"] = callee = place(np.zeros(len(launch.callees), np.int64))
        for code in launch.codes:
            (folder / f"{code.symbol}.o").write_bytes(object_code(code, processor))
            checks.append(f"void {code.symbol}(word);")
        for index, code in enumerate(launch.callees):
            checks.append(f"((word *){callee})[{index}] = (word){code.symbol};")
        arrays = f"(char *){tensors['data'][-1]}, (char *){place(expected)}, {expected.nbytes}"
        checks.append(f"check({launch.kernel.symbol}, {place(call)}, {arrays});")
    (folder / "data.bin").write_bytes(data)
    texts = {
        "boot.s": BOOT.replace("END", str(DATA + len(data))),
        "main.c": HARNESS.replace("CHECKS", "\n".join(checks)),
    }
    for name, text in (texts | {"layout": LAYOUT, "bochsrc": SETTINGS, "go": "c\nquit\n"}).items():
        (folder / name).write_text(text)
    commands = [
        "as boot.s -o boot && ld -Ttext 0x7c00 --oformat binary -e 0x7c00 boot -o boot.bin",
        "gcc -c -w -ffreestanding -fno-stack-protector main.c",
        "ld --no-warn-rwx-segments -T layout *.o -o code && objcopy -O binary code disk.bin",
        f"truncate -s {DATA - CODE} disk.bin && cat data.bin >> disk.bin",
        f"truncate -s %{CYLINDER} disk.bin",
        "TERM=xterm timeout 300 script -qc 'bochs -q -f bochsrc -rc go' /dev/null",
    ]
    run = subprocess.run(
        " && ".join(commands),
        shell=True,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )
    return [
        word.startswith(b"agrees>")
        for word in run.stdout.split(b"<")
        if word.startswith((b"agrees>", b"differs>"))
    ]


def main(paths):
    processor, smallest = Processor.named("tigerlake"), {}
    for path in paths:
        model = onnx.load(path) if path.endswith(".onnx") else ferry.convert(path)
        pairs = zip(*(layers_for(model, x) for x in (processor, default_processor())), strict=True)
        for (launch, inputs, output), own in pairs:
            if launch.codes not in smallest or output.size < smallest[launch.codes][2][2].size:
                smallest[launch.codes] = launch, inputs, own
    cases = []
    for launch, inputs, (own_launch, own_inputs, expected) in smallest.values():
        run_kernel(own_launch, own_inputs, [expected])
        cases.append((launch, inputs, expected))
    with tempfile.TemporaryDirectory() as folder:
        results = emulate(cases, processor, Path(folder))
    for (launch, *_), agrees in zip(cases, results, strict=False):
        if not agrees:
            print("differs:", launch.codes)
    print(f"{sum(results)} of {len(cases)} kernels agree; {len(results)} ran")
    return sum(results) != len(cases)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""Libraries for other processors and systems. They need lld's `ld.lld` and `ld64.lld` on PATH.

tests/oracles/cross_cases.py runs them.
"""

import os
import platform
import re
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest

import onnx_ferry as ferry
from onnx_ferry.ops.compiler.codegen import optimized_module
from onnx_ferry.ops.compiler.cores import CORES
from onnx_ferry.ops.compiler.functions import c_function, call_c, external, print_into
from onnx_ferry.ops.compiler.memory import Pointer
from onnx_ferry.ops.compiler.processor import Processor, targeting
from onnx_ferry.ops.compiler.types import address
from onnx_ferry.runtime.compiling import open_compiled
from tests.support.processors import IS_X86
from tests.support.running import build

IDS = np.int32([7, 3, 7])
FOREIGN, PLATFORM, ELF_MACHINE = (
    ("cortex-a76", "Linux on aarch64", 183) if IS_X86 else ("x86-64-v3", "Linux on x86_64", 62)
)


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


@pytest.fixture
def model():
    return build(lambda x: ferry.gather(x, x % 2, axis=0, batch_dims=0), IDS)


@needs("ld.lld")
def test_a_library_for_another_architecture_is_not_run_here(model, tmp_path):
    ferry.compile(model, tmp_path, cpu=FOREIGN)
    library = (tmp_path / "kernels.so").read_bytes()
    assert struct.unpack_from("<4s12xHH", library) == (b"\x7fELF", 3, ELF_MACHINE)
    assert b"\0libm.so.6\0" in library
    with pytest.raises(ferry.FerryError, match=f"compiled for {PLATFORM}, and this is"):
        open_compiled(tmp_path, None)


@needs("ld64.lld")
@pytest.mark.skipif(not IS_X86, reason="on Arm, Apple's cores keep the host's system")
def test_a_library_for_macos(model, tmp_path):
    ferry.compile(model, tmp_path, cpu="apple-m1")
    library = (tmp_path / "kernels.so").read_bytes()
    magic, cpu, kind, count = struct.unpack_from("<II4xII", library)
    assert (magic, cpu, kind) == (0xFEEDFACF, 0x0100000C, 6)  # 64 bits, arm64, a dylib.
    commands, start = {}, 32
    for _ in range(count):
        command, size = struct.unpack_from("<II", library, start)
        commands[command], start = library[start : start + size], start + size
    load_dylib, code_signature, symbol_table = 0xC, 0x1D, 0x2
    assert b"/usr/lib/libSystem.B.dylib" in commands[load_dylib]
    assert code_signature in commands
    first, symbols, names = struct.unpack_from("<8xIII", commands[symbol_table])
    by_type = {}
    for name, type in struct.iter_unpack("<IB11x", library[first : first + 16 * symbols]):
        by_type.setdefault(type, set()).add(library[names + name :].partition(b"\0")[0].decode())
    exported, imported = by_type[0xF], by_type[0x1]
    assert exported == {"_RegisterCustomOps"}
    libc = "_atoi _bzero _free _malloc _memcpy _memset _snprintf _sysctlbyname dyld_stub_binder"
    assert "_sysctlbyname" in imported <= set(libc.split())


def test_on_macos_only_the_numbers_of_a_message_go_on_the_stack():
    def stage():
        c_function(lambda p: print_into(Pointer(p), 9, Pointer(p), 77), address, export="varied")
        c_function(lambda p: call_c(external("other"), p, 9, p, 77), address, export="fixed")

    processor = Processor("arm64-apple-macosx11.0", "apple-m1")
    text = processor.machine().emit_assembly(optimized_module(stage, processor))
    varied, fixed = text.split("_fixed:")
    assert re.search(r"mov\s+w(\d+), #77\n(.*\n)*?\s+str\s+x\1, \[sp\]", varied)
    assert re.search(r"mov\s+w3, #77", fixed)


@pytest.mark.parametrize(
    ("system", "release", "advice"),
    [
        ("linux", {"ID": "linuxmint", "ID_LIKE": "ubuntu debian"}, "`apt install lld`"),
        ("linux", {"ID": "rocky", "ID_LIKE": "rhel centos fedora"}, "`dnf install lld`"),
        ("linux", {"ID": "other"}, "`conda install -c conda-forge lld`"),
        ("darwin", {}, "`brew install lld`"),
        ("win32", {}, "`winget install LLVM.LLVM`"),
    ],
)
def test_the_linker_to_install_suits_the_system(
    model, tmp_path, monkeypatch, system, release, advice
):
    monkeypatch.setattr(shutil, "which", lambda name: None if "lld" in name else name)
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    Processor.named("host")  # Before the system changes.
    monkeypatch.setattr(sys, "platform", system)
    with pytest.raises(ferry.FerryError, match=f"for {PLATFORM} .* no ld.lld; .*{advice}"):
        ferry.compile(model, tmp_path / "out", cpu=FOREIGN)
    assert not (tmp_path / "out").exists()


def test_a_core_may_be_spelt_as_its_maker_does():
    assert Processor.named("Cortex-A76").checked() == Processor.named("cortex-a76")


@pytest.mark.parametrize(
    ("name", "near"),
    [
        ("cortex-a67", "cortex-a76"),
        ("Cortex_A53", "cortex-a53"),
        ("a72", "cortex-a72"),
        ("neoverse-v", "neoverse-v1"),
        ("x86_64_v3", "x86-64-v3"),
        ("aarch64", "cortex-a53"),
        ("help", "x86-64-v3"),
    ],
)
def test_a_misspelt_core_is_refused_quietly_with_the_near_names(model, tmp_path, capfd, name, near):
    with pytest.raises(ferry.FerryError, match=f"no processor is named '{name}'; .*{near}"):
        ferry.compile(model, tmp_path, cpu=name)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("architecture", CORES)
def test_the_names_are_llvms(architecture):
    program = f"""import llvmlite.binding as llvm
llvm.initialize_all_targets()
llvm.Target.from_triple("{architecture}").create_target_machine("help")"""
    listing = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert re.findall(r"(\S+) +- Select the", listing) == CORES[architecture]


@pytest.mark.parametrize(
    ("name", "features"),
    [
        ("cortex-a53", ""),
        ("cortex-a76", "dotprod lse"),
        ("neoverse-n2", "dotprod i8mm lse"),
        ("apple-m4", "dotprod i8mm lse"),
    ],
)
def test_a_core_has_its_features_but_for_those_that_no_library_checks(name, features):
    has = Processor.named(name).isa._has
    assert [*filter(has, "bf16 dotprod i8mm lse sme sve sve2".split())] == features.split()


@pytest.mark.skipif("QEMU_CPU" not in os.environ, reason="needs to know which core this is")
def test_the_host_has_the_features_of_its_core():
    host, named = Processor.named("host"), Processor.named(os.environ["QEMU_CPU"])
    for feature in "dotprod fullfp16 i8mm lse rdm".split():
        assert host.isa._has(feature) == named.isa._has(feature), feature


def test_a_call_on_arrays_while_compiling_runs_on_this_processor():
    """As a shape rule or a body may make."""

    @ferry.operator(domain="test.cross", shape=lambda x: (x.dtype, x.shape), compile=True)
    def tripled(x):
        return 3 * x

    with targeting(Processor.named(FOREIGN)):
        assert tripled(IDS).tolist() == [21, 9, 21]

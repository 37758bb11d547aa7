"""How a kernel becomes machine code. docs/kernels.md describes the language.

The language: `types`, `values`, `intrinsics`, `memory`, `control` and `functions`, which write into
a `module`. The tools: `processor` with `isa`, `codegen`, `cache`, `loader` and `linker`,
which act on `code`.
"""

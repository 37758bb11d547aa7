"""What differs between processors. Nothing outside this folder asks which one it is on.

Each file is named as LLVM names the architecture, and has a class `InstructionSet` that extends the
one in `generic`. An architecture with no file gets that one.
"""

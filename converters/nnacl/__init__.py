"""MindSpore Lite (NNACL) as a dialect."""

"""Converters from other dialects. `tosa`, `nnacl`, `tfjs` and `acl` offer their operators."""

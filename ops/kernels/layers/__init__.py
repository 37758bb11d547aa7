"""The layers of a network, channels last. docs/layers.md describes the design."""

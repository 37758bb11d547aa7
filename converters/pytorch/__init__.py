"""PyTorch modules, through PyTorch's own exporter."""

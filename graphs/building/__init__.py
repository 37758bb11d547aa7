"""Adding typed nodes to a graph."""

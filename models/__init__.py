"""Small example models as code, and the source files of the demo."""

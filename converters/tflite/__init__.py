"""TensorFlow Lite (LiteRT) models, with the meaning of the reference kernels."""

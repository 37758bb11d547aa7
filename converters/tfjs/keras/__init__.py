"""TensorFlow.js Layers models, which are in Keras's format."""

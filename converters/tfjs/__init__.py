"""TensorFlow.js as a dialect."""

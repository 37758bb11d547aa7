"""TensorFlow's operators, as TensorFlow.js models and TensorFlow Lite's Flex nodes hold them."""

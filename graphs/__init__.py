"""Building, rewriting and saving ONNX graphs. Nothing here knows a particular operator of ours."""

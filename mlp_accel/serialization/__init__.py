"""The model file, pickled state, format migrations and ONNX export."""

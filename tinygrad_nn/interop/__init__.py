"""Ways in and out: checkpoints, ONNX and scikit-learn."""

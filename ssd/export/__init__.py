"""A detector as self-contained OpenVINO, ONNX and torch files, each checked against PyTorch."""

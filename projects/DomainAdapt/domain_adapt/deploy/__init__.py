"""Detectors as ONNX files. Not `export`, which is the name of the command's function."""

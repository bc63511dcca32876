"""Reads an ONNX model that takes many frames at once as its step for one."""

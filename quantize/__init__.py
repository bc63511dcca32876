"""Calibration, the choice of precision for each tensor, and quantization."""

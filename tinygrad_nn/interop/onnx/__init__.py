"""ONNX export: record the forward pass, find what follows the batch size, and translate."""

from .export import export_onnx

__all__ = ["export_onnx"]

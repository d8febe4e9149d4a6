"""The operations, by family. Importing them gives Value its operators and methods."""

from . import elementwise, images, indexing, operators, products, reductions, shape

__all__ = ["elementwise", "images", "indexing", "operators", "products", "reductions", "shape"]

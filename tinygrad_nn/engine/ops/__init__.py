"""The operations, by family. Importing them gives Value its operators and methods."""

from . import composed, elementwise, images, indexing, operators, products, reductions, shape

__all__ = [
    "composed",
    "elementwise",
    "images",
    "indexing",
    "operators",
    "products",
    "reductions",
    "shape",
]

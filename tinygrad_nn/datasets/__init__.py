"""Data to learn from: small problems in the plane, the book's melons, and your own table."""

from .melons import watermelon
from .planar import circles, moons, spirals, xor
from .table import Table, read_table

__all__ = ["Table", "circles", "moons", "read_table", "spirals", "watermelon", "xor"]

"""The operations, by family.

Each file has the records of its operations, and a class with the methods that apply them. Each
class builds on the one before: operators, elementwise, special, shape, indexing, reductions,
products, linalg, images. `Value` inherits them all, and `tg.f` and `np.f` are made from its
method `f`.
"""

"""Readers of the graph: checks, equations, pictures and plots."""

"""Compiles a traced step, and the loop around it, to machine code."""

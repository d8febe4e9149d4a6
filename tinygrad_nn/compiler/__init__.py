"""Compiles a recorded program to machine code, and runs it alone or in a loop over batches."""

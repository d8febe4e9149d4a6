"""Slips planted in students' programs, and how many of them `check_backprop` mends."""

"""Behind `compare`: judging a gradient, and finding why it is wrong."""

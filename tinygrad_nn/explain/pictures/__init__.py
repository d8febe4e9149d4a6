"""Behind `draw` and `walkthrough`: graphs and models in Graphviz's language."""

"""The fleet is all hosts side by side. These modules find their kinds, and the odd ones."""

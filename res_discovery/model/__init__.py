"""The model is the plain data that the rest works on: values, resources, keys and reports."""

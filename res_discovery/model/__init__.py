"""Plain data and pure functions: values, resources, keys and reports."""

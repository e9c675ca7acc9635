"""What can be published and asked for: values, resources, conditions and reports."""

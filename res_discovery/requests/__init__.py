"""Select statements, and their spelling."""

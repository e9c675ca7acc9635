"""The hooks that run in the server: `submit` for each request, and `periodic`."""

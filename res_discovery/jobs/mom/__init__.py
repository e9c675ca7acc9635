"""The host's job hook, which gives each job its GPUs, their compute mode and MPS."""

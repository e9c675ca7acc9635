"""The steps that are taken for a job once it has its GPUs."""

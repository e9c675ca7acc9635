"""The optional hooks that give jobs their GPUs.

`events` handles each event of a job, and `steps` lists what is done for one. The discovery hook
uses only `for_discovery`.
"""

"""The commands that change or check the installation. They all work in one way:

    site = Site()                          # site.py: what the server has
    wanted = desired.installed(site, ...)  # desired.py: what it is to have
    steps = diff(site, wanted)             # diff.py: the differences, in a safe order

A `Plan` prints those steps or carries them out, and `doctor` reports them as findings.
"""

"""The optional hooks that act on jobs. `mom` has those on the hosts."""

"""The optional hooks that act on jobs: `submit` and `gate` in the server, `mom` on the hosts."""

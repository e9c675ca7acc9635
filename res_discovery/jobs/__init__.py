"""The optional job hooks: `submit` runs in the server, and `mom` on the hosts."""

"""What a change of a resource's type needs."""

from ...model import values

# The changes after which every value means what it did.
WIDENINGS = ((values.STRING, values.ARRAY), (values.LONG, values.FLOAT))
RESTART = "restart pbs_mom on each host, which keeps the old type until then (-p keeps its jobs)"

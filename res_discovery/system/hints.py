"""Gives the type checker the names of `typing`, and gives the hook light stand-ins for them.

Importing `typing` takes longer than all the rest of a steady run.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:  # `as` tells the type checker that other modules may import the name from here.
    from typing import Any as Any
    from typing import Callable as Callable
    from typing import Dict as Dict
    from typing import Generic as Generic
    from typing import Iterable as Iterable
    from typing import List as List
    from typing import NamedTuple as NamedTuple
    from typing import Optional as Optional
    from typing import Pattern as Pattern
    from typing import Sequence as Sequence
    from typing import Set as Set
    from typing import Tuple as Tuple
    from typing import TypeVar as TypeVar
    from typing import Union as Union
else:
    from _operator import itemgetter

    class _Subscriptable(type):
        def __getitem__(cls, _):
            return cls

    class Any(metaclass=_Subscriptable):
        pass

    Callable = Dict = Generic = Iterable = List = Optional = Any
    Pattern = Sequence = Set = Tuple = Union = Any

    def TypeVar(*_):
        return Any

    class NamedTuple(tuple):
        def __init_subclass__(cls):
            cls._fields = tuple(cls.__annotations__)
            cls._field_defaults = {k: v for k, v in vars(cls).items() if k in cls._fields}
            for index, name in enumerate(cls._fields):
                setattr(cls, name, property(itemgetter(index)))

        def __new__(cls, *ordered, **named):
            rest = cls._fields[len(ordered) :]
            try:
                filled = [named.pop(k) if k in named else cls._field_defaults[k] for k in rest]
            except KeyError as missing:
                raise TypeError(f"{cls.__name__} needs {missing}") from None
            if named or len(ordered) > len(cls._fields):
                raise TypeError(f"{cls.__name__} takes {', '.join(cls._fields)}")
            return tuple.__new__(cls, (*ordered, *filled))

        def __getnewargs__(self):  # For copy and pickle.
            return tuple(self)

        def _asdict(self):
            return dict(zip(self._fields, self))

        def _replace(self, **changes):
            values = [changes.pop(name, old) for name, old in zip(self._fields, self)]
            return type(self)(*values, **changes)

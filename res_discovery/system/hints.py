"""The names of `typing` for the type checker, and light stand-ins for them at run time.

Importing `typing` takes 20 ms, which is longer than all the rest of a steady run. So a module that
a steady run or a job's event loads takes its names from here. Every other module uses `typing`.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:  # `as` tells the type checker that other modules may import the name from here.
    from typing import Any as Any
    from typing import Callable as Callable
    from typing import Collection as Collection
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

    class Dict(dict, metaclass=_Subscriptable):
        pass

    Callable = Collection = Generic = Iterable = List = Optional = Any
    Pattern = Sequence = Set = Tuple = Union = Any

    def TypeVar(*_):
        return Any

    class NamedTuple(tuple):
        def __init_subclass__(cls):
            cls._fields = tuple(cls.__annotations__)
            cls._field_defaults = {}
            for index, name in enumerate(cls._fields):
                if name in vars(cls):
                    cls._field_defaults[name] = vars(cls)[name]
                setattr(cls, name, property(itemgetter(index)))

        def __new__(cls, *ordered, **named):
            values = list(ordered)
            for name in cls._fields[len(ordered) :]:
                if name in named:
                    values.append(named.pop(name))
                elif name in cls._field_defaults:
                    values.append(cls._field_defaults[name])
            if named or len(values) != len(cls._fields):
                raise TypeError(f"{cls.__name__} takes {', '.join(cls._fields)}")
            return tuple.__new__(cls, values)

        def __getnewargs__(self):  # For copy and pickle.
            return tuple(self)

        def _asdict(self):
            return dict(zip(self._fields, self))

        def _replace(self, **changes):
            values = [changes.pop(name, old) for name, old in zip(self._fields, self)]
            return type(self)(*values, **changes)

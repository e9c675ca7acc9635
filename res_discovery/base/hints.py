"""`typing` for the type checker, and light stand-ins for the hook.

Importing `typing` takes longer than all the rest of a steady run.
"""

__all__ = [
    "TYPE_CHECKING",
    "Any",
    "Callable",
    "Dict",
    "Generic",
    "Iterable",
    "List",
    "NamedTuple",
    "Optional",
    "Pattern",
    "Sequence",
    "Tuple",
    "TypeVar",
    "Union",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import (
        Any,
        Callable,
        Dict,
        Generic,
        Iterable,
        List,
        NamedTuple,
        Optional,
        Pattern,
        Sequence,
        Tuple,
        TypeVar,
        Union,
    )
else:

    class _Subscriptable(type):
        def __getitem__(cls, _):
            return cls

    class Any(metaclass=_Subscriptable):
        pass

    Callable = Dict = Generic = Iterable = List = Optional = Any
    Pattern = Sequence = Tuple = Union = Any

    def TypeVar(*_):
        return Any

    class NamedTuple(tuple):
        def __init_subclass__(cls):
            cls._fields = tuple(cls.__annotations__)
            cls._field_defaults = {k: v for k, v in vars(cls).items() if k in cls._fields}
            for index, name in enumerate(cls._fields):
                setattr(cls, name, property(lambda self, index=index: self[index]))

        def __new__(cls, *ordered, **named):
            given = {**cls._field_defaults, **dict(zip(cls._fields, ordered)), **named}
            if len(ordered) > len(cls._fields) or given.keys() != set(cls._fields):
                raise TypeError(f"{cls.__name__} takes {', '.join(cls._fields)}")
            return tuple.__new__(cls, [given[name] for name in cls._fields])

        def __getnewargs__(self):  # For copy and pickle.
            return tuple(self)

        def _asdict(self):
            return dict(zip(self._fields, self))

        def _replace(self, **changes):
            return type(self)(**{**self._asdict(), **changes})

"""How a key of the config is declared. The keys themselves are in `config/schema.py`."""

from ..system.hints import (
    TYPE_CHECKING,
    Any,
    Callable,
    Dict,
    Generic,
    List,
    Optional,
    Pattern,
    Sequence,
    Tuple,
    TypeVar,
)

if TYPE_CHECKING:
    from typing import overload

    from ..config.field import Field

T = TypeVar("T")
# Host patterns, each with the value for the hosts that it matches.
ByHost = List[Tuple[Pattern[str], Any]]


class Key(Generic[T]):
    """One key of the config. As an attribute of `Options`, it reads as its value."""

    def __init__(
        self,
        path: str,
        read: "Callable[[Field], T]",
        default: "T",
        affects: Sequence[str] = (),
        captured: Optional[bool] = True,
        for_host: "Optional[Callable[[T, str], T]]" = None,
    ) -> None:
        """`path` is its place in the file, such as `gpu.exclude`, and `read` checks its value.

        `affects` has the ids of the resources whose values it can change, for the preview of
        `install`. The name of a probe that is no resource's id stands for all that it finds.
        A key that is not `captured` stays out of a capture, and no capture may set it.
        `for_host` fills in what follows from a host's name.
        """
        self.path = path
        self.read: Callable[[Field], Any] = read
        self.default = default
        self.affects = affects
        self.captured = captured
        self.for_host = for_host

    if TYPE_CHECKING:

        @overload
        def __get__(self, options: None, owner: type) -> "Key[T]": ...
        @overload
        def __get__(self, options: "Options", owner: type) -> T: ...

    def __get__(self, options: "Optional[Options]", owner: type) -> Any:
        if options is None:
            return self
        return options.values.get(self.path, self.default)


class HostKey(Key[T]):
    """A key whose value goes by host patterns, such as `{"^gpu": 7.4}`."""

    def __init__(
        self,
        path: str,
        read: "Callable[[Field], ByHost]",
        choose: "Callable[[List[Any]], T]",
        default: "T",
        affects: Sequence[str] = (),
        captured: Optional[bool] = True,
    ) -> None:
        """`choose` makes a host's value from those of the patterns that match it, in order."""
        super().__init__(path, lambda _: default, default, affects, captured)
        self.read = read
        self.choose = choose


class Options:
    """The values of some keys, by their paths. A key that has none reads as its default."""

    def __init__(self, values: Optional[Dict[str, Any]] = None) -> None:
        self.values = values or {}

    def __getitem__(self, key: "Key[T]") -> "T":
        value: T = self.values.get(key.path, key.default)
        return value

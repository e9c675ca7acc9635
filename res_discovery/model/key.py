"""A key is one entry of the config, which is declared once, beside the code that uses it.

Its reading, its default, its place in a first config and its share of a capture all follow from
that declaration.
"""

from ..system.hints import (
    TYPE_CHECKING,
    Any,
    Callable,
    Dict,
    Generic,
    List,
    Optional,
    Pattern,
    Tuple,
    TypeVar,
)

if TYPE_CHECKING:
    from .field import Field

T = TypeVar("T")

# From a key's field and a host's name, the JSON that has the same effect on that host.
Excerpt = Callable[["Field", str], Any]
Rules = List[Tuple[Pattern[str], Any]]


class Key(Generic[T]):
    """A plain key has the same value on every host."""

    def __init__(
        self,
        path: str,
        read: "Callable[[Field], T]",
        default: "T",
        setting: str = "",
        captured: Optional[Excerpt] = lambda field, host: field.as_written(),
        for_host: "Optional[Callable[[T, str], T]]" = None,
    ) -> None:
        """With `captured=None`, a capture neither holds the key nor may set it.

        `for_host` fills in what follows from a host's name.
        """
        self.for_host = for_host
        self.path, self.setting, self.captured = path, setting or path.replace(".", "_"), captured
        self.read: Callable[[Field], Any] = read
        self.default = default
        self.written_default: Any = default

    def value_in(self, top: "Field") -> Any:
        field = top.at(self.path)
        return self.default if field.value is None else self.read(field)


class HostKey(Key[T]):
    """A host key gives rules, each a host pattern and a value. Keys of one setting add up."""

    def __init__(
        self,
        path: str,
        read: "Callable[[Field], Rules]",
        choose: "Callable[[List[Any]], T]",
        setting: str = "",
        captured: Optional[Excerpt] = lambda field, host: field.entries_for(host),
        empty: Callable[[], Any] = dict,
    ) -> None:
        """`choose` makes the setting from the values of the rules that match a host, in order."""
        super().__init__(path, lambda _: choose([]), choose([]), setting, captured)
        self.read, self.choose, self.written_default = read, choose, empty()

    def value_in(self, top: "Field") -> Any:
        return self.read(top.at(self.path))


def first_of_each(matches: List[Any]) -> Any:
    """Merges objects, so that for each name the first one to have it wins."""
    return {name: value for match in reversed(matches) for name, value in match.items()}


class Options:
    """This holds the value of each key on one host, which a probe reads as `settings[KEY]`."""

    overrides: Dict[str, Any]

    def __getitem__(self, key: "Key[T]") -> "T":
        value: T = vars(self)[key.setting]
        return value

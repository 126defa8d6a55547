"""A pickle reader that imports nothing and calls nothing that the pickle names.

The standard unpickler can be told which classes to refuse, but not how much memory to take: a few bytes make it
allocate gigabytes, or hash a tuple for hours. This one has a limit on everything that it keeps.
"""

import pickle
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, NamedTuple, TypeVar

from releasebuild.formats.errors import COPY_AGAIN, FormatError

MAX_INSTRUCTIONS = 10_000_000
MAX_CONTAINERS = 2_000_000
MAX_STACK = 1_000_000
MAX_TEXT = 100_000_000
"""Bytes in all the strings that are kept."""
MAX_STRING = 16_384
"""A longer string is data, such as a NumPy array, and is passed over."""


class Global(NamedTuple):
    """A class or function, by name only."""

    module: str
    name: str


class Placeholder:
    """Stands for an object that is never made, and keeps what it would be made from."""

    __slots__ = ("args", "elements", "entries", "kind", "state")

    def __init__(self, kind: str, args: object = ()) -> None:
        self.kind = kind
        self.args = args
        self.state: object = None
        self.entries: dict[object, object] | None = None
        """What it holds if it is a kind of dict."""
        self.elements: list[object] | None = None
        """What it holds if it is a kind of list."""


Value = TypeVar("Value")
Constructor = Callable[[Any], object]
"""Takes the tuple of arguments, or the persistent id. It may raise IndexError or ValueError if they do not fit."""

_PLAIN_KEYS = (str, int, float, bool, type(None))
_ORDERED_DICT = Global("collections", "OrderedDict")
_RECONSTRUCTORS = (Global("copyreg", "_reconstructor"), Global("copy_reg", "_reconstructor"))


def unpickle(
    stream: IO[bytes], constructors: Mapping[Global, Constructor], load_persistent: Constructor, scale: int = 1
) -> object:
    """Read one pickle. A call of a global in `constructors` goes to that function, any other gives a `Placeholder`.

    `scale` multiplies the limits on instructions and containers.
    """
    try:
        return _Machine(stream, constructors, load_persistent, scale).run()
    except FormatError:
        raise
    except (IndexError, ValueError) as error:
        raise _corrupt("an instruction lacks a valid operand") from error


def _corrupt(problem: str) -> FormatError:
    return FormatError(f"its pickle is corrupt: {problem}", COPY_AGAIN)


def _beyond(limit: int, what: str) -> FormatError:
    return FormatError(f"its pickle exceeds the limit of {limit:,} {what}")


class _Machine:
    def __init__(
        self, stream: IO[bytes], constructors: Mapping[Global, Constructor], load: Constructor, scale: int
    ) -> None:
        self.max_instructions = scale * MAX_INSTRUCTIONS
        self.max_containers = scale * MAX_CONTAINERS
        self.stream = stream
        self.constructors = constructors
        self.load_persistent = load
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: list[Any] = []
        self.containers = 0
        self.text_size = 0

    def run(self) -> object:
        read, stack, marks = self.stream.read, self.stack, self.marks
        for _ in range(self.max_instructions):
            opcode = read(1)
            if instruction := _PRODUCERS.get(opcode):
                stack.append(instruction(self))
            elif instruction := _EFFECTS.get(opcode):
                instruction(self)
            elif opcode == pickle.STOP:
                return stack.pop()
            else:
                raise _corrupt(f"0x{opcode.hex()} is not a known instruction" if opcode else "it is truncated")
            if len(stack) + len(marks) > MAX_STACK:
                raise _beyond(MAX_STACK, "values on its stack")
        raise _beyond(self.max_instructions, "instructions")

    # Operands

    def read(self, size: int) -> bytes:
        if len(data := self.stream.read(size)) < size:
            raise _corrupt("it is truncated")
        return data

    def unsigned(self, size: int) -> int:
        return int.from_bytes(self.read(size), "little")

    def line(self) -> str:
        line = self.stream.readline(MAX_STRING)
        if not line.endswith(b"\n"):
            raise _corrupt("it is truncated, or has a line that does not end")
        self.count_text(len(line))
        return line[:-1].decode()

    def skip(self, size: int, kind: str) -> Placeholder:
        while size:
            size -= len(self.read(min(size, 1 << 20)))
        return self.placeholder(kind)

    def string(self, size: int, errors: str = "surrogatepass") -> object:
        if size > MAX_STRING:
            return self.skip(size, "long string")
        self.count_text(size)
        return self.read(size).decode("utf-8", errors)

    def long(self, size: int) -> object:
        # Large integers can be made to share a hash, which makes a dict of them quadratic.
        return self.skip(size, "int") if size > 8 else int.from_bytes(self.read(size), "little", signed=True)

    def decimal(self) -> object:
        text = self.line().removesuffix("L")
        if text in ("00", "01"):
            return text == "01"
        return self.placeholder("int") if len(text) > 20 else int(text)

    def pop(self, count: int) -> tuple[Any, ...]:
        if (start := len(self.stack) - count) < 0:
            raise IndexError(count)
        values = tuple(self.stack[start:])
        del self.stack[start:]
        return values

    def pop_marked(self) -> tuple[Any, ...]:
        return self.pop(len(self.stack) - self.marks.pop())

    def discard(self) -> None:
        (self.marks if self.marks and self.marks[-1] == len(self.stack) else self.stack).pop()

    # Limits

    def count_text(self, size: int) -> None:
        self.text_size += size
        if self.text_size > MAX_TEXT:
            raise _beyond(MAX_TEXT, "bytes of text")

    def container(self, value: Value) -> Value:
        self.containers += 1
        if self.containers > self.max_containers:
            raise _beyond(self.max_containers, "containers and objects")
        return value

    # The memo

    def put(self, index: int) -> None:
        if index == len(self.memo):
            self.memo.append(self.stack[-1])
        elif 0 <= index < len(self.memo) + MAX_STACK and index < self.max_instructions:
            self.memo += [_UNSET] * (index + 1 - len(self.memo))
            self.memo[index] = self.stack[-1]
        else:
            raise IndexError(index)

    def get(self, index: int) -> object:
        if index < 0 or self.memo[index] is _UNSET:
            raise IndexError(index)
        return self.memo[index]

    # Objects

    def placeholder(self, kind: str, args: object = ()) -> Placeholder:
        return self.container(Placeholder(kind, args))

    def named(self, module: object, name: object) -> object:
        if not isinstance(module, str) or not isinstance(name, str) or len(module) + len(name) > 1000:
            raise _corrupt("a class has no valid name")
        return self.container(Global(module, name))

    def call(self, callee: object, args: object, keywords: object = None) -> object:
        if type(args) is not tuple:
            raise _corrupt("the arguments of a call are not a tuple")
        if type(callee) is not Global:
            return self.placeholder("object", (callee, args))
        if callee in _RECONSTRUCTORS and args and type(args[0]) is Global:
            # How protocol 1 makes an instance. One of a dict subclass comes with its content.
            content = args[2] if len(args) > 2 else None
            return content if type(content) is dict else self.placeholder(args[0].name, (content,))
        if callee == _ORDERED_DICT:
            return self.ordered_dict(*args[:1])
        if constructor := self.constructors.get(callee):
            return self.container(constructor(args))
        return self.placeholder(callee.name, (args, keywords) if keywords else args)

    def ordered_dict(self, pairs: object = ()) -> object:
        """Python 2 gives the content as a list of pairs. Later versions set the items afterwards."""
        result: dict[object, object] = self.container({})
        if not isinstance(pairs, list | tuple):
            raise _corrupt("an OrderedDict is not made from pairs")
        for pair in pairs:
            if not isinstance(pair, list | tuple) or len(pair) != 2:
                raise _corrupt("an OrderedDict is not made from pairs")
            self.fill(self.container(pair), result)
        return result

    def fill(self, flat: Sequence[Any], target: Any) -> object:
        """Set keys and values, which alternate."""
        entries = target
        if type(target) is Placeholder:
            entries = target.entries = target.entries or self.container({})
        elif type(target) is not dict:
            raise _corrupt("it sets an item of what is not a mapping")
        for key, value in zip(flat[::2], flat[1::2], strict=True):
            # Hashing a nested tuple can take exponential time, so such a key is known by identity.
            entries[key if type(key) in _PLAIN_KEYS else self.placeholder("key", key)] = value
        return target

    def extend(self, values: tuple[Any, ...]) -> None:
        target = self.stack[-1]
        if type(target) is Placeholder:
            target.elements = target.elements or self.container([])
            target = target.elements
        elif type(target) is not list:
            raise _corrupt("it appends to what is not a list")
        target += values

    def build(self) -> None:
        state = self.stack.pop()
        # The attributes of a dict or a tensor, such as a state dict's `_metadata`, are no part of its values.
        if type(self.stack[-1]) is Placeholder:
            self.stack[-1].state = state

    def instantiate(self, values: tuple[Any, ...]) -> object:
        return self.call(values[0], values[1:])


_UNSET = object()

_PRODUCERS: dict[bytes, Callable[[_Machine], object]] = {
    pickle.NONE: lambda m: None,
    pickle.NEWTRUE: lambda m: True,
    pickle.NEWFALSE: lambda m: False,
    pickle.INT: _Machine.decimal,
    pickle.LONG: _Machine.decimal,
    pickle.BININT: lambda m: m.long(4),
    pickle.BININT1: lambda m: m.read(1)[0],
    pickle.BININT2: lambda m: m.unsigned(2),
    pickle.LONG1: lambda m: m.long(m.unsigned(1)),
    pickle.LONG4: lambda m: m.long(m.unsigned(4)),
    pickle.FLOAT: lambda m: float(m.line()),
    pickle.BINFLOAT: lambda m: struct.unpack(">d", m.read(8))[0],
    pickle.SHORT_BINUNICODE: lambda m: m.string(m.unsigned(1)),
    pickle.BINUNICODE: lambda m: m.string(m.unsigned(4)),
    pickle.BINUNICODE8: lambda m: m.string(m.unsigned(8)),
    # Python 2 has one type for names and for binary data.
    pickle.SHORT_BINSTRING: lambda m: m.string(m.unsigned(1), "surrogateescape"),
    pickle.BINSTRING: lambda m: m.string(m.unsigned(4), "surrogateescape"),
    pickle.SHORT_BINBYTES: lambda m: m.skip(m.unsigned(1), "bytes"),
    pickle.BINBYTES: lambda m: m.skip(m.unsigned(4), "bytes"),
    pickle.BINBYTES8: lambda m: m.skip(m.unsigned(8), "bytes"),
    pickle.BYTEARRAY8: lambda m: m.skip(m.unsigned(8), "bytes"),
    pickle.EMPTY_TUPLE: lambda m: (),
    pickle.TUPLE1: lambda m: m.container(m.pop(1)),
    pickle.TUPLE2: lambda m: m.container(m.pop(2)),
    pickle.TUPLE3: lambda m: m.container(m.pop(3)),
    pickle.TUPLE: lambda m: m.container(m.pop_marked()),
    pickle.EMPTY_LIST: lambda m: m.container([]),
    pickle.LIST: lambda m: m.container(list(m.pop_marked())),
    pickle.EMPTY_SET: lambda m: m.placeholder("set"),
    pickle.FROZENSET: lambda m: m.placeholder("set", m.pop_marked()),
    pickle.EMPTY_DICT: lambda m: m.container({}),
    pickle.DICT: lambda m: m.fill(m.pop_marked(), m.container({})),
    pickle.DUP: lambda m: m.stack[-1],
    pickle.GET: lambda m: m.get(int(m.line())),
    pickle.BINGET: lambda m: m.get(m.read(1)[0]),
    pickle.LONG_BINGET: lambda m: m.get(m.unsigned(4)),
    pickle.GLOBAL: lambda m: m.named(m.line(), m.line()),
    pickle.STACK_GLOBAL: lambda m: m.named(*m.pop(2)),
    pickle.REDUCE: lambda m: m.call(*m.pop(2)),
    pickle.NEWOBJ: lambda m: m.call(*m.pop(2)),
    pickle.NEWOBJ_EX: lambda m: m.call(*m.pop(3)),
    pickle.INST: lambda m: m.call(m.named(m.line(), m.line()), m.pop_marked()),
    pickle.OBJ: lambda m: m.instantiate(m.pop_marked()),
    pickle.BINPERSID: lambda m: m.container(m.load_persistent(m.stack.pop())),
}
"""Instructions whose result is pushed. Protocol 0's strings are absent: torch cannot load that protocol either."""

_EFFECTS: dict[bytes, Callable[[_Machine], object]] = {
    pickle.PROTO: lambda m: m.read(1),
    pickle.FRAME: lambda m: m.read(8),
    pickle.MARK: lambda m: m.marks.append(len(m.stack)),
    pickle.POP: _Machine.discard,
    pickle.POP_MARK: _Machine.pop_marked,
    pickle.PUT: lambda m: m.put(int(m.line())),
    pickle.BINPUT: lambda m: m.put(m.read(1)[0]),
    pickle.LONG_BINPUT: lambda m: m.put(m.unsigned(4)),
    pickle.MEMOIZE: lambda m: m.put(len(m.memo)),
    pickle.APPEND: lambda m: m.extend(m.pop(1)),
    pickle.APPENDS: lambda m: m.extend(m.pop_marked()),
    pickle.ADDITEMS: lambda m: m.extend(m.pop_marked()),
    pickle.SETITEM: lambda m: m.fill(m.pop(2), m.stack[-1]),
    pickle.SETITEMS: lambda m: m.fill(m.pop_marked(), m.stack[-1]),
    pickle.BUILD: _Machine.build,
}

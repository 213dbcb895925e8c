"""The protocol for what must take its rows in order, and so cannot be split and merged."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Sink(ABC, Generic[Item]):
    """Workers prepare an item from each chunk's rows, and one sink consumes the items in order.

    A checkpoint saves a sink only if it has `state` and `restore`, as an accumulator does.
    """

    @abstractmethod
    def consume(self, item: Item) -> None: ...

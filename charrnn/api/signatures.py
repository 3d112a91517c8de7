"""Showing flags as keyword arguments to `help` and to a notebook's completion."""

import inspect
from collections.abc import Callable
from typing import TypeVar

from charrnn.options.declaring import Options, declared

Function = TypeVar("Function", bound=Callable[..., object])


def takes_flags(options: type[Options]) -> Callable[[Function], Function]:
    """An editor reads the same from keywords.py, but that is not seen at run time."""

    def decorate(function: Function) -> Function:
        signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        flags = [
            inspect.Parameter(each.name, keyword, default=None)  # None leaves a flag out
            for each in declared(options)
            if each.name not in signature.parameters
        ]
        vars(function)["__signature__"] = signature.replace(parameters=own + flags)
        return function

    return decorate

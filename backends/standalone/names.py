"""How a kernel's names are spelled in Python."""

import keyword
import unicodedata
from collections.abc import Collection, Iterable

from dslc.program.signature import LEADING, Signature


def free_identifier(wish: str, taken: Collection[str]) -> str:
    """The identifier closest to `wish` that is neither reserved nor taken."""
    name = "".join(char if f"a{char}".isidentifier() else "_" for char in unicodedata.normalize("NFKC", wish))
    name = name if name.isidentifier() else f"_{name}"
    while keyword.iskeyword(name) or name == "__debug__" or name in taken:
        name += "_"
    return name


def python_names(names: Iterable[str]) -> dict[str, str]:
    """Distinct identifiers for these names. Those that Python accepts stay, and `lambda` becomes `lambda_`."""
    ordered = list(names)
    spelled = {name: name for name in ordered if free_identifier(name, ()) == name}
    for name in ordered:
        if name not in spelled:
            spelled[name] = free_identifier(name, spelled.values())
    return {name: spelled[name] for name in ordered}


def keyword_names(signature: Signature) -> list[str]:
    """What a call may give beside the parameters: compile-time parameters, then sizes."""
    taken = {LEADING.name, *(parameter.name for parameter in signature.parameters)}
    names = [*(constant.name for constant in signature.constants), *signature.sizes]
    return [name for name in dict.fromkeys(names) if name not in taken]

#!/usr/bin/env python3
"""Checks the imports of src/: a folder uses only those before it, and no two files use each other.

An import counts against the file that defines the item, so a re-export hides nothing. Unit tests are left out.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ORDER = ["support", "model", "codec", "storage", "documents", "jobs", "service", "file", "kafka", "http", "cli"]
SOURCE = Path(__file__).resolve().parent.parent / "src"
USE = re.compile(r"^ *(pub(?:\(\w+\))? )?use ([^;]+);", re.MULTILINE)
INLINE_PATH = re.compile(r"(?<![\w:])(?:crate|super)(?:::\w+)+")

ItemPath = tuple[str, ...]


def leaves(tree: str) -> Iterator[str]:
    """Yields `a::b` and `a::c` for `a::{b, c}`. Our imports nest no deeper."""
    prefix, _, names = tree.rstrip("}").rpartition("{")
    for name in names.split(","):
        if name.strip():
            yield (prefix + name.split(" as ")[0].strip()).removesuffix("::self")


def module_of(file: Path) -> ItemPath:
    return tuple(part for part in file.relative_to(SOURCE).with_suffix("").parts if part not in ("mod", "lib"))


class Crate:
    def __init__(self) -> None:
        files = [file for file in SOURCE.rglob("*.rs") if file.stem not in ("tests", "main")]
        self.files = {module_of(file): file for file in files}
        self.imports: dict[ItemPath, list[ItemPath]] = {}
        self.reexports: dict[ItemPath, ItemPath] = {}
        for module, file in self.files.items():
            self.read(module, file.read_text())

    def read(self, module: ItemPath, text: str) -> None:
        code = re.sub(r"^ *//.*", "", text.split("\nmod tests {")[0], flags=re.MULTILINE)
        used = INLINE_PATH.findall(USE.sub("", code))
        for visibility, tree in USE.findall(code):
            for leaf in leaves(tree):
                path = self.absolute(module, leaf)
                if path:
                    self.reexports[(*module, path[-1])] = path
                if not visibility:
                    used.append(leaf)
        self.imports[module] = [path for leaf in used if (path := self.absolute(module, leaf))]

    def absolute(self, module: ItemPath, written: str) -> ItemPath | None:
        """The path from the crate's root, or None for an item of another crate."""
        first, *rest = written.split("::")
        if first == "crate":
            return tuple(rest)
        if first == "self":
            return (*module, *rest)
        if first == "super":
            return self.absolute(module[:-1], "::".join(rest if rest[0] == "super" else ["self", *rest]))
        return (*module, first, *rest) if (*module, first) in self.files else None

    def home(self, path: ItemPath) -> ItemPath:
        """The module that defines the item at `path`."""
        length = max(length for length in range(len(path) + 1) if path[:length] in self.files)
        target = self.reexports.get(path[: length + 1]) if length < len(path) else None
        return self.home(target) if target else path[:length]

    def name(self, module: ItemPath) -> str:
        return str(self.files[module].relative_to(SOURCE.parent))


def faults(crate: Crate) -> Iterator[str]:
    uses = {module: {crate.home(path) for path in paths} for module, paths in crate.imports.items()}
    for module in sorted(uses):
        if len(module) > 1 and module[0] not in ORDER:
            yield f"{crate.name(module)} is in a folder that has no place in the order"
        for other in sorted(uses[module]):
            if module < other and module in uses[other]:
                yield f"{crate.name(module)} and {crate.name(other)} import each other"
            ranks = [ORDER.index(path[0]) for path in (module, other) if path and path[0] in ORDER]
            if len(ranks) == 2 and ranks[0] < ranks[1]:
                yield f"{crate.name(module)} imports {crate.name(other)}, whose folder comes later"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Crate())) or 0)

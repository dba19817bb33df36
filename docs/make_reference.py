"""Writes docs/reference.md from the client's docstrings: `python docs/make_reference.py`."""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/reference.md"

CLIENT = [
    "sandboxd_agent.client.root.AsyncClient",
    "sandboxd.client.sandbox.AsyncSandbox",
    "sandboxd.client.sandbox.Options",
    "sandboxd.client.commands.AsyncCommand",
    "sandboxd.client.files.AsyncFiles",
    "sandboxd.client.checkpoints.AsyncCheckpoints",
    "sandboxd.client.network.AsyncNetwork",
    "sandboxd.client.policies.AsyncPolicyFiles",
    "sandboxd.client.tokens.AsyncTokens",
    "sandboxd.client.host.AsyncHost",
    "sandboxd_agent.client.threads.AsyncThread",
    "sandboxd_agent.client.team.AsyncTeam",
    "sandboxd_agent.client.library.AsyncLibrary",
]
RECORDS = ["sandboxd.protocol.records", "sandboxd_agent.records"]
NEVER_SEEN = {"Page", "Skip", "ContentLost", "DiskFull", "FileProblem", "SetupError"}
"""The records and errors that no call of the client returns or raises."""

INTRODUCTION = """\
# Python reference

<!-- Made from docstrings by `python docs/make_reference.py`. Edit those, not this page. -->

Start with `from sandboxd import Client`, or with the [tutorial](tutorial.md). `AsyncClient` has the
same methods: await them, and use `async for` where this page says `Iterator`. Only
`client.sandbox`, `client.thread` and `box.command`, which send nothing, are not awaited.

Each method lists the [errors](#errors) that are particular to it. Any call can also raise
`ConnectionFailed`, `Unauthorized`, `Forbidden` if the token's [role](#role) is too low, or
`Invalid` for a malformed argument. A call that uses a sandbox can raise `Full`, `EngineError` or
`SandboxFailed`. [Limits](limits.md) has the figures behind `TooLarge` and `TooMany`.
"""


def load() -> griffe.ModulesCollection:
    """Read the two packages' source, without importing them."""
    loader = griffe.GriffeLoader(search_paths=[ROOT, ROOT / "agent"], docstring_parser="google")
    for package in ("sandboxd", "sandboxd_agent"):
        loader.load(package)
    return loader.modules_collection


def blocking(code: object) -> str:
    """Return a name or a type as it is in the blocking client."""
    return re.sub(r"\bAsync", "", str(code).replace("AsyncGenerator", "Iterator"))


def one_line(text: str) -> str:
    return " ".join(text.split())


def public_members(kind: griffe.Class) -> list[griffe.Object]:
    return [member for name, member in kind.members.items() if not name.startswith("_")]


def signature(name: str, function: griffe.Function) -> str:
    """Return a method's signature as a block of code, with one parameter a line if it is long."""
    words = []
    for parameter in list(function.parameters)[1:]:
        if parameter.kind is griffe.ParameterKind.keyword_only and "*" not in words:
            words.append("*")
        word = f"{parameter.name}: {parameter.annotation}"
        if parameter.kind is griffe.ParameterKind.var_keyword:
            word = f"**{word}"
        elif parameter.default is not None:
            word += f" = {parameter.default}"
        words.append(word)
    returns = "" if function.name == "__init__" else f" -> {function.returns}"
    text = f"{name}({', '.join(words)}){returns}"
    if len(text) > 100:
        text = "\n".join([f"{name}(", *(f"    {word}," for word in words), f"){returns}"])
    return f"```python\n{blocking(text)}\n```"


def description(thing: griffe.Object) -> Iterator[str]:
    """Yield the paragraphs of a docstring, with its sections as lists."""
    for section in thing.docstring.parse(returns_multiple_items=False, returns_named_value=False):
        title = section.kind.value.capitalize()
        if title == "Text":
            yield section.value
        elif title == "Returns":
            yield f"**Returns:** {one_line(section.value[0].description)}"
        else:
            yield f"**{title}:**"
            yield "\n".join(
                f"- `{getattr(item, 'name', item.annotation)}`: {one_line(item.description)}"
                for item in section.value
            )


def fields(kind: griffe.Class) -> str:
    """Return a table of a record's fields and properties, or of an enumeration's values."""
    is_enumeration = "StrEnum" in map(str, kind.bases)
    rows = [["Name", "Value" if is_enumeration else "Type", "Meaning"], ["---"] * 3]
    for member in public_members(kind):
        if member.is_attribute:
            code = member.value if is_enumeration else member.annotation
            meaning = one_line(member.docstring.value) if member.docstring else ""
            rows.append([f"`{member.name}`", f"`{code}`".replace("|", r"\|"), meaning])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def methods(kind: griffe.Class) -> Iterator[str]:
    """Yield a section for each public method of a class."""
    for member in public_members(kind):
        if member.is_function:
            yield f"#### {blocking(kind.name)}.{member.name}"
            yield signature(member.name, member)
            yield from description(member)


def client_class(kind: griffe.Class) -> Iterator[str]:
    """Yield the section of a class. The agent's client is shown as one with its base class."""
    yield f"### {blocking(kind.name)}"
    if kind.name == "Options":
        yield from [*description(kind), fields(kind)]
    elif kind.name == "AsyncClient":
        [base] = kind.mro()
        yield signature(kind.name, base.members["__init__"])
        yield from description(base)
        yield "**The agent's attributes:**"
        properties = [member for member in public_members(kind) if member.is_attribute]
        yield "\n".join(f"- `{member.name}`: {member.docstring.value}" for member in properties)
        yield from [*methods(base), *methods(kind)]
    else:
        yield from [*description(kind), *methods(kind)]


def classes_in(module: griffe.Module) -> list[griffe.Class]:
    defined = [member for member in module.members.values() if not member.is_alias]
    return [kind for kind in defined if kind.is_class and kind.name not in NEVER_SEEN]


def paragraphs(source: griffe.ModulesCollection) -> Iterator[str]:
    yield INTRODUCTION.strip()
    names = [blocking(path.rpartition(".")[2]) for path in CLIENT]
    yield " · ".join(f"[{name}](#{name.lower()})" for name in [*names, "Records", "Errors"])
    yield "## The client"
    for path in CLIENT:
        yield from client_class(source[path])
    yield "## Records"
    yield "Calls return these frozen dataclasses. Their times are `datetime`s with a time zone."
    for module in RECORDS:
        yield f"The records that follow are in `{module}`."
        for kind in classes_in(source[module]):
            yield from [f"### {kind.name}", *description(kind)]
            if (base := next(iter(kind.mro()), None)) and base.name != "Frozen":
                yield f"It also has all that [{base.name}](#{base.name.lower()}) has."
            yield from [fields(kind), *methods(kind)]
    yield "## Errors"
    yield "These are in `sandboxd.errors`. A failed file operation raises an `OSError` instead."
    rows = ["| Error | Is a kind of | Meaning |", "| --- | --- | --- |"]
    for kind in classes_in(source["sandboxd.errors"]):
        rows.append(f"| `{kind.name}` | `{kind.bases[0]}` | {one_line(kind.docstring.value)} |")
    yield "\n".join(rows)


def page() -> str:
    return "\n\n".join(paragraphs(load())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())

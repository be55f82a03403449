"""Checks on `run` tasks that Triggerfish and CNCF documents share."""

import re
from typing import Any, NamedTuple

from sluice.dialects.common.nodes import Node
from sluice.values import codec

LANGUAGES = ("python", "js", "sh", "bash")
_ALIASES = {"python3": "python", "javascript": "js", "node": "js", "shell": "sh"}
VARIABLE_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class Port(NamedTuple):
    inside: int
    protocol: str
    # A mapping's key is a port of the host, or else a name.
    host: int | None
    name: str | None


class Mount(NamedTuple):
    source: str
    path: str
    read_only: bool


def port(key: str, value: Any) -> Port:
    """Raises ValueError."""
    inside = re.fullmatch(r"([0-9]{1,5})(?:/(tcp|udp|sctp))?", codec.as_text(value), re.IGNORECASE)
    host = int(key[:20]) if key.isdecimal() else None
    if not inside or not all(0 < number < 65536 for number in (int(inside[1]), 1 if host is None else host)):
        raise ValueError('map a name or a host port to a port such as 80 or "53/udp"')
    return Port(int(inside[1]), (inside[2] or "tcp").upper(), host, None if host else key)


def mount(source: str, target: Any) -> Mount:
    """Raises ValueError."""
    if not (parts := re.fullmatch(r"(/[^:]*)(?::(ro|rw))?", codec.as_text(target))):
        raise ValueError("must be a path in the container, such as /data or /data:ro")
    return Mount(source, parts[1], parts[2] == "ro")


def language(node: Node) -> str:
    spelling = node.value.lower() if isinstance(node.value, str) else ""
    name = _ALIASES.get(spelling, spelling)
    return name if name in LANGUAGES else node.choice(LANGUAGES)


def check_variable_name(name: str, member: Node) -> None:
    if not VARIABLE_NAME.fullmatch(name):
        member.error("becomes an environment variable, so its name takes only letters, digits and underscores")
    elif name.startswith("SLUICE_"):
        member.error("names that start with SLUICE_ are reserved")


def check_variable_names(node: Node) -> None:
    for name, member in node.entries():
        check_variable_name(name, member)

"""Chooses among a workflow's versions. The library is imported late, since few commands need it and it is slow."""

from typing import Any

from sluice.dialects.common.problems import quote


def version_range(text: str) -> Any:
    """An `NpmSpec`. Raises ValueError."""
    from semantic_version import NpmSpec

    try:
        return NpmSpec("*" if text == "latest" else text)
    except (ValueError, AttributeError):
        raise ValueError(f"{quote(text)} is not a semantic version or range, such as 1.2.0 or ^1.2") from None


def best_version(versions: list[str], wanted: str) -> str | None:
    """The version that equals `wanted`, or else the highest that is in its range."""
    if wanted in versions:
        return wanted
    try:
        allowed = version_range(wanted)
    except ValueError:
        return None
    parsed = _parsed(versions)
    return parsed.get(allowed.select(parsed))


def highest_version(versions: list[str]) -> str | None:
    """Prereleases count too. None if none is a semantic version."""
    parsed = _parsed(versions)
    return parsed[max(parsed)] if parsed else None


def _parsed(versions: list[str]) -> dict[Any, str]:
    from semantic_version import Version, validate

    return {Version(text): text for text in versions if validate(text)}

"""What the models of all kinds share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, GetJsonSchemaHandler
from pydantic.alias_generators import to_camel

from sluice.api.docstrings import field_docstrings
from sluice.api.names import API_VERSION as API_VERSION
from sluice.api.names import GROUP as GROUP
from sluice.api.names import VERSION as VERSION


class Model(BaseModel):
    """A field's docstring is its description in `kubectl explain`."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        frozen=True,
        strict=True,
        # A command uses few of the models, and building them all would slow its start.
        defer_build=True,
    )

    def dump(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, exclude_unset=True)

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler, /) -> dict[str, Any]:
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema)["properties"]
        for name, text in field_docstrings(cls).items():
            properties[cls.model_fields[name].alias]["description"] = text
        return schema


# A status, or a part of one. The operator builds it by field name and writes what `dump` returns:
#
#     status = QueueStatus(observed_generation=2, conditions=build_conditions(...), backlog=3)
#     await queues.update_status(obj, status.dump())
#
# This is a comment because a model's docstring would become a description in the CRD.
class StatusModel(Model):
    # A status that a later release wrote may have more fields.
    model_config = ConfigDict(validate_by_name=True, extra="ignore")

    def dump(self) -> dict[str, Any]:
        """The JSON form, without the fields that are None."""
        return self.model_dump(by_alias=True, exclude_none=True)


class Condition(StatusModel):
    """One aspect of the state, in the form that kstatus, Flux and Helm read."""

    type: str
    """Ready, Reconciling, Stalled or Finished."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, as one word."""
    message: str = ""
    """Why, for people."""
    last_transition_time: str
    """When the status last changed."""
    observed_generation: int | None = None
    """The generation that it is about."""


class Status(StatusModel):
    observed_generation: int = -1
    """The generation of the spec that this status is about."""
    conditions: list[Condition] | None = None
    """Ready is always present."""


class Column(NamedTuple):
    """A column of `kubectl get`. A wide one is shown only with `-o wide`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False


READY_COLUMN = Column("Ready", '.status.conditions[?(@.type=="Ready")].status')
AGE_COLUMN = Column("Age", ".metadata.creationTimestamp", "date")
MESSAGE_COLUMN = Column("Message", '.status.conditions[?(@.type=="Ready")].message')


@dataclass(frozen=True, kw_only=True)
class Kind:
    """One custom resource. `crds.py` lists the kinds, and generates a CRD from each."""

    name: str
    plural: str
    short_names: Sequence[str]
    description: str
    spec: type[Model]
    status: type[Status]
    columns: Sequence[Column]
    # Fields that `kubectl get --field-selector` can use.
    selectable: Sequence[str] = ()
    # Whether `kubectl get sluice` shows it.
    listed: bool = True

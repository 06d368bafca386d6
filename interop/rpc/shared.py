"""An exception and a versioned object of the kind that OpenStack's projects define."""

from typing import Any, ClassVar

from oslo_versionedobjects import base, fields


class DiskNotFound(Exception):
    def __init__(self, message: str | None = None, **kwargs: Any) -> None:
        super().__init__(message or f"Disk {kwargs['disk']} could not be found.")
        self.kwargs = kwargs


@base.VersionedObjectRegistry.register
class Disk(base.VersionedObject):
    OBJ_PROJECT_NAMESPACE = "interop"
    VERSION = "1.2"
    fields: ClassVar[dict[str, Any]] = {
        "size": fields.IntegerField(),
        "created_at": fields.DateTimeField(),
        "label": fields.StringField(nullable=True),
    }

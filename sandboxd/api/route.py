from sandboxd.protocol.records import Role
from sandboxd.services.inputs import Document

from .routes import Route

__all__ = ["BUILDER", "Document", "Route"]
BUILDER = {"x-role": Role.BUILDER}

"""Who is asking for something, and the roles that decide whether they may."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from sandboxd.errors import Forbidden
from sandboxd.protocol.records import Role, Token

UseCase = TypeVar("UseCase", bound=Callable[..., Any])

DEFAULT_WORKSPACE = "default"
FIRST_TOKEN = "first"
"""The id of the token in the state directory, which is the operator's."""
_RANKS = {role: rank for rank, role in enumerate(Role)}


class Caller(Token):
    """The token that came with a request. Its `workspace` is the one that the request acts in."""

    def has(self, role: Role) -> bool:
        """Whether the caller has this role or a higher one."""
        return _RANKS[self.role] >= _RANKS[role]

    def require(self, role: Role) -> None:
        if not self.has(role):
            raise Forbidden(f"This takes the role {role}, and the token has {self.role}.")

    def is_host_admin(self) -> bool:
        """Whether the caller may do things that affect all workspaces."""
        is_of_the_host = self.id == FIRST_TOKEN or self.workspace == DEFAULT_WORKSPACE
        return is_of_the_host and self.has(Role.ADMIN)

    def require_host_admin(self, action: str) -> None:
        self.require(Role.ADMIN)
        if not self.is_host_admin():
            raise Forbidden(f"Only an admin of the {DEFAULT_WORKSPACE} workspace can {action}.")

    def require_first_token(self, action: str) -> None:
        """Refuse all but the operator's own token, which the daemon made at its first start."""
        if self.id != FIRST_TOKEN:
            raise Forbidden(f"Only the daemon's first token can {action}.")


def takes(role: Role) -> Callable[[UseCase], UseCase]:
    """Make a service's method refuse a caller below this role. The caller is its first argument.

    The role is also kept as the method's `least_role`, so that an API can document it, and can
    refuse a request before reading its body.
    """

    def decorate(method: UseCase) -> UseCase:
        @wraps(method)
        def checked(self: object, caller: Caller, *args: Any, **kwargs: Any) -> Any:
            caller.require(role)
            return method(self, caller, *args, **kwargs)

        vars(checked)["least_role"] = role
        return cast(UseCase, checked)

    return decorate

"""Makes each attempt's token.

A token is derived from a key, so that the next leader can publish the same attempt again while the state holds only the
token's digest. The engine checks a completion against that digest, and so needs no key.
"""

import base64
import hmac
import secrets

from sluice.api import names
from sluice.engine.effects import Call
from sluice.engine.state import Identity
from sluice.kube.api import SECRETS, Api, persistently
from sluice.kube.secrets import read_secret
from sluice.values import task_tokens

SECRET = "sluice-task-tokens"


def can_defer(call: Call) -> bool:
    """A completion brings no files, so a task that must give some gets no token."""
    return not (call.artifacts and call.artifacts["outputs"])


class TokenIssuer:
    def __init__(self, *, api: Api, own_namespace: str) -> None:
        self._api = api
        self._own_namespace = own_namespace
        # It has taken the key and no message. A copy costs less than setting up another.
        self._keyed: hmac.HMAC | None = None

    async def issue(self, identity: Identity, call: Call) -> str:
        self._keyed = self._keyed or hmac.new(await self._read_key(), digestmod="sha256")
        signature = self._keyed.copy()
        signature.update(f"{identity.run_id}/{call.id}".encode())
        return task_tokens.join(identity.namespace, identity.name, signature.digest())

    async def _read_key(self) -> bytes:
        while (stored := await read_secret(self._api, self._own_namespace, SECRET)) is None:
            await persistently(self._create_key)
        return stored["key"].encode()

    async def _create_key(self) -> None:
        metadata = {"name": SECRET, "namespace": self._own_namespace, "labels": names.MANAGED}
        key = base64.b64encode(secrets.token_hex(32).encode()).decode()
        await self._api.ensure(SECRETS, {"metadata": metadata, "immutable": True, "data": {"key": key}})

"""The operator's store. Every replica can use it, whether or not it leads."""

from collections.abc import Iterable

from sluice.capabilities.store.connection import Connection, Opener, Refreshed
from sluice.capabilities.store.health import watch_health
from sluice.capabilities.store.secrets import KeptSecret, keyring_of, new_credentials, new_key
from sluice.capabilities.store.settings import StoreSettings
from sluice.capabilities.store.sweeping import Sweeper
from sluice.controller.environment import Environment
from sluice.controller.hooks import BackgroundHooks, BackgroundTask
from sluice.controller.settings import Settings
from sluice.kube.api import Api, ApiError, Resource
from sluice.kube.objects import Object
from sluice.store import layout
from sluice.store.envelope import Keyring
from sluice.store.keeping import Keeper
from sluice.store.namespaces import NamespaceGoneError, NamespaceStore, Store
from sluice.store.objects import ObjectStore, StoreUnavailableError
from sluice.worker.sharing import SharedRequests

NAMESPACES = Resource("v1", "namespaces", "Namespace")
_REMEMBERED_INSTANCES = 20_000


class ClusterStore(Store, BackgroundHooks):
    def __init__(self, *, api: Api, settings: Settings, options: StoreSettings, env: Environment) -> None:
        self._api = api
        self._settings = settings
        self._env = env
        self.options = options
        self._key_secret = KeptSecret(api, settings.namespace, f"{settings.name}-store-key", new_key)
        self._keys = Refreshed(self._read_keys, env.clock)
        invent = new_credentials if options.bundled else None
        credentials = KeptSecret(api, settings.namespace, options.credentials_secret, invent)
        self._opener = Opener(options, credentials if options.credentials_secret else None)
        self._objects = Connection(self._open, env.clock)
        self.keepers: list[Keeper] = []
        self.sweeper = Sweeper(
            api=api,
            objects=self._objects,
            settings=settings,
            keep=options.keep_for,
            keepers=self.keepers,
            uid_of=self.uid_of,
            view=self.view,
            clock=env.clock,
        )
        # The UID of each instance's namespace, by the instance's own.
        self._namespace_uids: dict[str, str] = {}
        self._reads = SharedRequests[Object | None]()

    async def namespace(self, name: str, *, instance_uid: str = "") -> NamespaceStore:
        uid = self._namespace_uids.get(instance_uid) or await self.uid_of(name)
        if uid is None:
            raise NamespaceGoneError(f'there is no namespace "{name}" that this installation serves')
        if instance_uid:
            self._namespace_uids[instance_uid] = uid
            if len(self._namespace_uids) > _REMEMBERED_INSTANCES:
                del self._namespace_uids[next(iter(self._namespace_uids))]
        return await self.view(name, uid)

    async def uid_of(self, name: str) -> str | None:
        """Read live, since a cache could still hold a deleted namespace of the same name."""
        if not self._settings.watches(name) or layout.segment(name) != name:
            return None
        try:
            namespace = await self._reads.join(name, lambda: self._api.get(NAMESPACES, None, name))
        except ApiError as error:
            raise StoreUnavailableError(f'the namespace "{name}" could not be read: {error}') from None
        return namespace["metadata"]["uid"] if namespace else None

    async def view(self, name: str, uid: str) -> NamespaceStore:
        # The keys follow the name, so that an administrator can copy a prefix to a restored namespace's UID.
        keys = (await self._keys.get()).derive(name)
        prefix = layout.namespace_prefix(self._settings.shard, name, uid)
        return NamespaceStore(self._objects, prefix, keys=keys, offload=self._env.offload)

    def background_tasks(self) -> Iterable[BackgroundTask]:
        return [lambda: watch_health(self._probe), self.sweeper.run]

    async def _probe(self) -> None:
        """The first one also makes the Secrets, for which the bundled server waits, and that server's bucket."""
        await self._keys.get()
        await self._objects.put(layout.probe_key(self._settings.shard), b"ok")

    async def _read_keys(self) -> Keyring:
        return keyring_of(await self._key_secret.read(), self._key_secret.name)

    async def _open(self) -> ObjectStore:
        return self._env.object_store or await self._opener()


def open_store(*, api: Api, settings: Settings, env: Environment) -> ClusterStore | None:
    """None if the installation has no store."""
    options = StoreSettings.model_validate(settings.features.get("store", {}))
    if not options.url and env.object_store is None:
        return None
    return ClusterStore(api=api, settings=settings, options=options, env=env)

"""API keys of the HTTP service. They are in the database, so that every machine accepts them."""

import hashlib
import secrets
from datetime import UTC, datetime

from memory_engine.core.errors import NotFoundError
from memory_engine.core.results import Key
from memory_engine.core.validation import check_id
from memory_engine.storage import keys
from memory_engine.storage.database import Database


class KeyService:
    """Implements `Keys`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def create_key(self, tenant: str, user: str | None, name: str, *, read_only: bool) -> tuple[Key, str]:
        """Store a new key with the hash of its secret, and return the key and the secret."""
        owner = check_id("tenant", tenant), None if user is None else check_id("user", user)
        key = Key(secrets.token_hex(6), name and check_id("name", name), *owner, read_only, datetime.now(UTC))
        secret = f"mem_{secrets.token_urlsafe(32)}"
        with self._database.write_transaction() as connection:
            keys.insert_key(connection, key, _hash_secret(secret))
        return key, secret

    def find_key(self, secret: str) -> Key | None:
        """Return the active key with `secret`, or None."""
        with self._database.connect_autocommit() as connection:
            return next(iter(keys.list_active_keys(connection, _hash_secret(secret))), None)

    def revoke_key(self, key_id: str) -> None:
        """Revoke a key, or raise `NotFoundError`."""
        with self._database.write_transaction() as connection:
            if not keys.revoke_key(connection, check_id("key", key_id)):
                raise NotFoundError(f"key: no active key has the id {key_id!r}.")

    def has_any_key(self) -> bool:
        """Return whether a key was ever created."""
        with self._database.connect_autocommit() as connection:
            return keys.has_any_key(connection)

    def list_keys(self) -> list[Key]:
        """Return the active keys, oldest first."""
        with self._database.connect_autocommit() as connection:
            return keys.list_active_keys(connection)


def _hash_secret(secret: str) -> str:
    # A secret has 256 random bits, so it needs no slow password hash.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()

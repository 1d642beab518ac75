"""Requests that were signed and refused."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.database.statements import execute, rows_as
from tallyhook_shared.domain.scope import Environment, Scope

# SQL for the most bytes that reading the refusal `subject` brings: its own body, and the one that it conflicts with.
BODY_BYTES = """
    SELECT octet_length(r.body) + coalesce((
        SELECT octet_length(d.body) FROM tallyhook.notifications AS n, tallyhook.deliveries AS d
        WHERE (n.key, n.agent_code, n.environment) = (r.key, r.agent_code, r.environment)
          AND d.notification_id = n.id AND d.id = n.id), 0)
    FROM tallyhook.refusals AS r WHERE r.id = subject
"""


class Refusal(NamedTuple):
    id: int
    agent_code: str
    environment: Environment  # the one that it names if that is enabled, and otherwise one that is
    result: str
    message: str
    key: str | None
    order_no: str | None
    headers: str
    body: bytes
    body_sha256: bytes
    deliveries: int
    first_at: datetime
    last_at: datetime
    accepted_sha256: bytes | None  # of the notification that has its key
    accepted_body: bytes | None

    @property
    def scope(self) -> Scope:
        return Scope(self.agent_code, self.environment)


def read_refusals(connection: Connection, ids: Collection[int]) -> list[Refusal]:
    select = """
        SELECT r.id, agent_code, environment, result, message, key, r.order_no, r.headers, r.body, r.body_sha256,
               count AS deliveries, first_at, last_at, n.body_sha256 AS accepted_sha256, d.body AS accepted_body
        FROM tallyhook.refusals AS r
        LEFT JOIN tallyhook.notifications AS n USING (key, agent_code, environment)
        LEFT JOIN tallyhook.deliveries AS d ON d.notification_id = n.id AND d.id = n.id
        WHERE r.id = ANY (:ids) ORDER BY r.id
    """
    return rows_as(Refusal, execute(connection, select, ids=list(ids)))


class RefusalIdentity(NamedTuple):
    """A refused request without its body."""

    id: int
    agent_code: str
    environment: Environment


def find_refusals(connection: Connection, ids: Collection[int]) -> list[RefusalIdentity]:
    select = "SELECT id, agent_code, environment FROM tallyhook.refusals WHERE id = ANY (:ids)"
    return rows_as(RefusalIdentity, execute(connection, select, ids=list(ids)))

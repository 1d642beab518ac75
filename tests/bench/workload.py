"""Withdrawals to be credited: the saved orders, their callbacks, and the check that the money is right."""

from decimal import Decimal

from tests.harness import bodies

USERS = 5000


class Withdrawals:
    """Order numbers and users are scattered among those of the history, as they would be in a real index."""

    def __init__(self, first, count, users=USERS):
        self.numbers = range(first, first + count)
        self.users = users
        self.suffix = f"-of-{first}"

    def save(self, run):
        """As the API would: each order has the task that would query it if its callback never came."""
        run.sql(
            """
            WITH saved AS (
                INSERT INTO tallyhook.orders
                    (agent_code, environment, order_no, user_id, direction, currency, amount, submit)
                SELECT 'SHOP01', 'production', 'H-' || mod(n * 7919, 100003) || '-' || n,
                       'history-' || mod(n * 7919, %s) || %s, 'OUT', 'USDT', 25.5, false
                FROM generate_series(%s::bigint, %s) AS n RETURNING id)
            INSERT INTO tallyhook.tasks (subject, kind, agent_code, environment, lane, channel, priority, due_at)
            SELECT id, 'order', 'SHOP01', 'production', 'platform', 'SHOP01', 2, now() + interval '1 hour' FROM saved
            """,
            (self.users, self.suffix, self.numbers[0], self.numbers[-1]),
        )
        run.sql("ANALYZE tallyhook.orders, tallyhook.tasks")
        run.sql("CHECKPOINT")
        self.entries_before = run.one("SELECT coalesce(max(id), 0) FROM tallyhook.entries")

    def bodies(self):
        return [bodies.funds(f"H-{n * 7919 % 100003}-{n}", orderId=n, agentUserId=self._user(n)) for n in self.numbers]

    def wait_until_booked(self, run, worker):
        run.wait_for(worker, "SELECT max(id) >= %s FROM tallyhook.entries", self.entries_before + len(self.numbers))
        run.wait_for(
            worker, "SELECT count(*) >= %s FROM tallyhook.entries WHERE id > %s", len(self.numbers), self.entries_before
        )

    def booking_times(self, run):
        """For each order in turn, when the transaction of its entry began and when it committed."""
        return run.sql(
            """
            SELECT date_part('epoch', e.created_at), date_part('epoch', pg_xact_commit_timestamp(e.xmin))
            FROM tallyhook.entries AS e JOIN tallyhook.orders AS o ON o.id = e.order_id WHERE e.id > %s ORDER BY o.id
            """,
            (self.entries_before,),
        ).fetchall()

    def check(self, run):
        expected = {}
        for n in self.numbers:
            expected[self._user(n)] = expected.get(self._user(n), 0) + Decimal("25.5")
        mine = "WHERE strpos(user_id || '.', %s || '.') > 0"
        balances = run.sql(f"SELECT user_id, available FROM tallyhook.balances {mine}", (self.suffix,))
        assert dict(balances) == expected, "the balances are wrong"
        for counted in (f"entries {mine}", f"orders {mine} AND status = 'SUCCESS' AND version = 2"):
            assert run.one(f"SELECT count(*) FROM tallyhook.{counted}", self.suffix) == len(self.numbers), counted

    def _user(self, n):
        return f"history-{n * 7919 % self.users}{self.suffix}"

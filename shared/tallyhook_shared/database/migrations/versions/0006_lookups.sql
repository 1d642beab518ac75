-- The list of actions goes by time, ignores case, and has the orders that a token saved.
CREATE INDEX actions_by_operator ON tallyhook.actions (lower(operator), agent_code, environment, created_at, id);
CREATE INDEX actions_by_action ON tallyhook.actions (action, agent_code, environment, created_at, id);
CREATE INDEX actions_by_order ON tallyhook.actions (lower(order_no));
CREATE INDEX orders_by_token ON tallyhook.orders (lower(saved_by), agent_code, environment, created_at, id)
    WHERE saved_by IS NOT NULL;

DROP TRIGGER IF EXISTS first_release_settles ON tallyhook.actions;

ALTER TABLE tallyhook.plan_items
    ADD COLUMN count    bigint NOT NULL DEFAULT 1,  -- of the things that it changes: a case can stand for many messages
    ADD COLUMN order_no tallyhook.name,             -- set if it decides this order's money without the platform's word
    ADD COLUMN stake    numeric;                    -- how much of it; null if that is not known

ALTER TABLE tallyhook.proposals
    ADD COLUMN action text NOT NULL DEFAULT 'settle',
    ALTER COLUMN status DROP NOT NULL;  -- a dismissal has none

-- What operators decided alone in the last 24 hours, which `approve_above` limits. Adding a row clears older ones.
CREATE TABLE tallyhook.decisions (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    decided_at  timestamptz NOT NULL DEFAULT now(),
    agent_code  tallyhook.name NOT NULL,
    environment tallyhook.name NOT NULL,
    login       text NOT NULL,  -- of the console; empty for all commands, which cannot prove a name
    order_no    tallyhook.name NOT NULL,
    currency    tallyhook.name,
    amount      numeric
);
CREATE INDEX ON tallyhook.decisions (decided_at);

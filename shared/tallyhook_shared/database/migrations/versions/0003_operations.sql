-- Every index here is partial or on a quiet table, so a first delivery in production pays for none of them.
CREATE INDEX ON tallyhook.deliveries (id) WHERE id <> notification_id;
CREATE INDEX ON tallyhook.messages (agent_code, environment, state) WHERE state IN ('no_contact', 'failed');
CREATE INDEX ON tallyhook.refusals (key);
CREATE INDEX ON tallyhook.cases (notification_key);

-- Deliveries by the hour, kept by a chore so that the chart does not read them all.
CREATE TABLE tallyhook.traffic (
    hour        timestamptz NOT NULL,
    agent_code  tallyhook.name NOT NULL,
    environment tallyhook.name NOT NULL,
    result      text NOT NULL,
    count       bigint NOT NULL,
    last_id     bigint NOT NULL,  -- the highest of these is how far the chore has counted
    PRIMARY KEY (hour, agent_code, environment, result)
);
CREATE INDEX ON tallyhook.traffic (last_id);
